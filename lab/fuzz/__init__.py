"""Fuzzing: atheris on our own parsers, and schemathesis on the HTTP API."""
