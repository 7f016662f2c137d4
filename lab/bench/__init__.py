"""`make bench`: every figure in docs/research/benchmarks.md, from one run."""
