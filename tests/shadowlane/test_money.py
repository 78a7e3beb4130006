import pytest

from shadowlane._money import dollars
from shadowlane.canary._judging import describe
from shadowlane.canary.records import CanaryCheck


@pytest.mark.parametrize(
    ("amount", "written"),
    [
        (0, "$0.00"),
        (0.0000012, "$0.0000012"),
        (0.00005549, "$0.000055"),
        (0.045509, "$0.046"),
        (0.05, "$0.05"),
        (0.0999, "$0.10"),
        (1234.5, "$1,234.50"),
    ],
)
def test_no_cost_is_rounded_to_nothing(amount, written):
    assert dollars(amount) == written


def test_the_canary_gives_its_cost_in_dollars():
    check = CanaryCheck("cost", "50%", "harm", 8.404e-05, 0.0021, 200, 200, "1.25x", 1)
    assert "$0.0021 on the canary against $0.000084 on the primary" in describe(check)
