"""What the benchmarks share: data, workers, stored results and tables."""
