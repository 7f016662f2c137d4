"""Fake Telegram and Discord servers on loopback, and simulated users of them."""
