"""Finds, decodes and repairs messages in a text."""
