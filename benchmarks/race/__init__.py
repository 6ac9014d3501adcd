"""The race against today's optimizers: `python -m benchmarks.race`."""
