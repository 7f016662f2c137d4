"""Tells the user when a secret leaves this process."""

from shadowpost.cli.output import print_notice
from shadowpost.client.settings import EngineSettings


def announce_remote_engine(settings: EngineSettings) -> None:
    """Warn if `settings.url` is set. Call this before asking for a secret, so that the user can still cancel."""
    if settings.url:
        print_notice(
            f"Using the engine at {settings.url}, which sees the secret and any key. "
            "To work in this process, set SHADOWPOST_ENGINE__URL to an empty value.",
            "yellow",
        )
