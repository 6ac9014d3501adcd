"""Benchmarks of asdm2. docs/benchmarks.md has the commands and the results."""
