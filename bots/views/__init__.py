"""Texts and buttons."""
