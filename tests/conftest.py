import os
from importlib.util import find_spec

import pytest

# Its assertions then explain themselves like those in test modules.
pytest.register_assert_rewrite("tests.support", "tests.arrays.contract", "tests.backends.shared")

# Each session installs one of them.
os.environ.setdefault("KERAS_BACKEND", "jax" if find_spec("jax") else "torch")
