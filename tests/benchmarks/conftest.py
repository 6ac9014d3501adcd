import os
from unittest import mock

import pytest


@pytest.fixture
def own_environment():
    """Undo the variables that a benchmark sets for its workers."""
    with mock.patch.dict(os.environ):
        yield
