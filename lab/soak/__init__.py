"""A long run of the real processes under faults: see `python -m lab.soak --help`."""
