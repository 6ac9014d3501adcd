import pytest
import torch

pytest.register_assert_rewrite("tests.torch.plain")


@pytest.fixture(autouse=True)
def _repeatable():
    torch.manual_seed(0)
    torch.set_num_threads(1)
