"""The parts of scripts/benchmark.py. docs/benchmarks.md describes the method."""


class BenchmarkError(Exception):
    """A measurement could not be made, or would not have been fair."""
