import torch

from tests.manual import readme_test

from .shared import golden_test, resume_test

test_golden_trace = golden_test("torch")
test_resume_across_libraries = resume_test(torch.tensor, torch.Tensor.numpy)
test_readme = readme_test("torch")
