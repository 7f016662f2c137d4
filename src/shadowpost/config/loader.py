"""Reads the configuration file, and applies overrides from the environment."""

import tomllib
from pathlib import Path
from typing import Any

from pydantic import ValidationError
from pydantic_settings import BaseSettings, PydanticBaseSettingsSource, SettingsConfigDict, SettingsError

from shadowpost.client.settings import EngineSettings
from shadowpost.config import error_messages, paths
from shadowpost.config.models import Config, ConfigError, read_text

DOCS_HINT = "docs/reference/configuration.md describes every setting."


class _EnvOverrides(BaseSettings):
    """`SHADOWPOST_LOG_LEVEL`, `SHADOWPOST_LIMITS__KEEP_DAYS` and the like, which override the file."""

    model_config = SettingsConfigDict(env_prefix=paths.ENV_PREFIX, env_nested_delimiter="__")

    database: str | None = None
    master_key_file: str | None = None
    topics_folder: str | None = None
    log_level: str | None = None
    limits: dict[str, object] | None = None
    engine: dict[str, object] | None = None
    telegram: dict[str, object] | None = None
    discord: dict[str, object] | None = None

    @classmethod
    def settings_customise_sources(
        cls,
        settings_cls: type[BaseSettings],
        init_settings: PydanticBaseSettingsSource,
        env_settings: PydanticBaseSettingsSource,
        dotenv_settings: PydanticBaseSettingsSource,
        file_secret_settings: PydanticBaseSettingsSource,
    ) -> tuple[PydanticBaseSettingsSource, ...]:
        return env_settings, init_settings


def load_config(path: Path | None = None, *, required: bool = True) -> Config:
    """Load the file at `path`, or the default one. Errors never quote a value, since any might be a token."""
    found_path = paths.find_config_path(path)
    path = found_path or paths.get_default_config_path()
    if not path.exists() and (found_path or required):
        raise ConfigError(f"There is no configuration at {path}.", "`shadowpost init` writes one.")
    return parse_config(_read_tables(path) if path.exists() else {}, path)


def _read_tables(path: Path) -> dict[str, Any]:
    try:
        return tomllib.loads(read_text(path, "The configuration"))
    except tomllib.TOMLDecodeError as error:
        hint = "Correct that line. Put text in quotes, and a path with backslashes in single quotes."
        raise ConfigError(f"{path} cannot be parsed: {error}.", hint) from None


def parse_config(tables: dict[str, Any], path: Path) -> Config:
    """Validate `tables` with the environment's overrides. Relative paths are resolved against `path.parent`."""
    try:
        overridable = {name: tables[name] for name in _EnvOverrides.model_fields if name in tables}
        tables = tables | _EnvOverrides(**overridable).model_dump(exclude_none=True)
        return Config.model_validate(tables, context={"directory": path.parent})
    except SettingsError as error:
        raise ConfigError(f"The environment cannot be used: {error}.", DOCS_HINT) from None
    except ValidationError as error:
        messages = error_messages.format_validation_errors(error, Config, paths.ENV_PREFIX)
        raise ConfigError(
            "\n  ".join([f"{path} is wrong.", *(f"{message}." for message in messages)]), DOCS_HINT
        ) from None


def load_engine_settings(path: Path | None = None) -> EngineSettings:
    """Return the `[engine]` table, with defaults if there is no configuration file."""
    return load_config(path, required=False).engine
