import jax
import pytest


@pytest.fixture
def float64():
    """In float64 two runs of one algorithm stay together, so a small slip shows."""
    with jax.enable_x64(True):
        yield
