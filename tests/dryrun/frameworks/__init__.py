import pytest

pytest.register_assert_rewrite("tests.dryrun.frameworks.lab")
