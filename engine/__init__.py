"""Converts secrets to shadows and back, with the language model. It does not depend on any chat platform."""
