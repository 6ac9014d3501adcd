import pytest

# Its assertions then explain themselves like those in test modules.
pytest.register_assert_rewrite("tests.support", "tests.arrays.contract", "tests.backends.shared")
