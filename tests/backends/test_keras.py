from .shared import golden_test

test_golden_trace = golden_test("keras")
