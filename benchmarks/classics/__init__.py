"""Classic methods on one small problem: `python -m benchmarks.classics`."""
