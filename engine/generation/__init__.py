"""Generates messages from shares, and validates them."""
