"""A fake of Discord's REST API, gateway and CDN, which unmodified discord.py connects to on loopback."""

from shadowpost.sandbox.discord.fake_platform import FakeDiscordServer

__all__ = ["FakeDiscordServer"]
