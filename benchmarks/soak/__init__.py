"""Long float32 runs with bad batches and restarts. docs/soak.md has the method and results."""
