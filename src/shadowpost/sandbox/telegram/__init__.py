"""A fake of Telegram's Bot API, which an unmodified client library connects to on loopback."""

from shadowpost.sandbox.telegram.fake_platform import FakeTelegramServer

__all__ = ["FakeTelegramServer"]
