"""The Telegram adapter."""

from shadowpost.bots.platforms.telegram.adapter import TelegramAdapter

__all__ = ["TelegramAdapter"]
