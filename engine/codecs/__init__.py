"""Encodes sealed shares as tokens. Each scheme has one module here, and one entry in `registry.CODINGS`."""
