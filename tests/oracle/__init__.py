"""ASDM2 a second time: plain float64 on one flat vector, sharing no code with the core.

`python -m tests.oracle` writes the golden traces from it.
"""
