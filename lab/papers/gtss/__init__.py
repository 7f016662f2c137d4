"""GTSS (generative text secret sharing) as published, with its leaks, and the paper's experiments."""
