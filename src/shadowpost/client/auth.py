"""The bearer token: where server and client find it, and how the first start makes one."""

import re
import secrets
from pathlib import Path

from platformdirs import user_config_path

from shadowpost.client.settings import EngineSettings
from shadowpost.common import files
from shadowpost.common.errors import UnavailableError

MIN_TOKEN_CHARS = 16


def get_token_path(settings: EngineSettings) -> Path:
    return settings.token_file or user_config_path("shadowpost", appauthor=False) / "engine-token"


def get_certificate_path(settings: EngineSettings) -> Path:
    """Return the path, next to the token file, of the certificate that the server creates and a client pins."""
    path = get_token_path(settings)
    return path.with_name(f"{path.name}.crt")


def read_token(settings: EngineSettings) -> str:
    if settings.token is not None:
        return _validate_token(settings.token.get_secret_value(), "The engine's token")
    path = get_token_path(settings)
    try:
        return _validate_token(path.read_text("utf-8-sig", errors="replace"), f"The token in {path}")
    except OSError as error:
        raise UnavailableError(
            f"The engine's token cannot be read from {path}: {error.strerror}.",
            "`shadowpost engine` makes it at its first start. Copy that file here, or set token_file or token.",
        ) from None


def ensure_token(settings: EngineSettings) -> str:
    """Read the token, first making a file that only this user can read if there is none."""
    path = get_token_path(settings)
    try:
        if settings.token is None and not path.exists():
            files.create_private_file(path, f"{secrets.token_urlsafe(32)}\n".encode())
    except OSError as error:
        raise UnavailableError(
            f"The engine's token cannot be written to {path}: {error.strerror}.", "Set token_file to another path."
        ) from None
    return read_token(settings)


def _validate_token(text: str, source: str) -> str:
    token = text.strip()
    if len(token) < MIN_TOKEN_CHARS or not re.fullmatch("[!-~]+", token):
        raise UnavailableError(
            f"{source} is not {MIN_TOKEN_CHARS} or more ASCII characters without spaces.",
            "Use the token that `shadowpost engine` makes when it has none; a file must be plain UTF-8 text.",
        )
    return token
