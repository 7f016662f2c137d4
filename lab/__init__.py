"""Benchmarks and long experiments. Not in the wheel."""
