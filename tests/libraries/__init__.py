import pytest

pytest.register_assert_rewrite("tests.libraries.every_framework")
