"""The Discord adapter, built on discord.py."""

from shadowpost.bots.platforms.discord.adapter import DiscordAdapter

__all__ = ["DiscordAdapter"]
