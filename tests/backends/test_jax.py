import jax.numpy as jnp
import numpy as np

from tests.manual import readme_test

from .shared import golden_test, resume_test

test_golden_trace = golden_test("jax")
test_resume_across_libraries = resume_test(jnp.asarray, np.asarray)
test_readme = readme_test("jax")
