"""The rows of the benchmark. Each takes the arena and the effort, and returns its tables."""
