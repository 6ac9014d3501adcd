"""The 14 problems of the paper: `python -m benchmarks.paper`."""
