"""The configuration's tables. Tokens are read lazily, so that a missing one affects only its own bot."""

import os
import re
from collections import Counter
from enum import StrEnum
from pathlib import Path
from typing import Annotated, Literal, Self
from urllib.parse import urlsplit

from pydantic import (
    AfterValidator,
    BaseModel,
    BeforeValidator,
    ConfigDict,
    Field,
    SecretStr,
    ValidationInfo,
    model_validator,
)

from shadowpost import bags
from shadowpost.client.engine_protocol import MAX_TEXT_CHARS
from shadowpost.client.settings import EngineSettings, is_loopback
from shadowpost.common.errors import InputError
from shadowpost.config import paths
from shadowpost.config.identities import Channel, Platform, User, Webhook
from shadowpost.core.schemes import Scheme

UNREADABLE_FILE_HINT = "Check that path, and that this user may read it."


class ConfigError(InputError):
    """The configuration, or a file that it names, cannot be used."""


def _resolve_path(path: Path, info: ValidationInfo) -> Path:
    return Path((info.context or {}).get("directory", "")) / path.expanduser()


def _validate_secure_url(url: str) -> str:
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https", "ws", "wss") or not parts.hostname:
        raise ValueError("this is not an address; begin it with https:// or wss://")
    if parts.scheme in ("http", "ws") and not is_loopback(parts.hostname):
        raise ValueError("tokens would travel unencrypted; use https or wss for anything but loopback")
    return url.rstrip("/")


def _build_pattern_validator(pattern: str, error_message: str) -> AfterValidator:
    def validate_text(text: str) -> str:
        if not re.fullmatch(pattern, text):
            raise ValueError(error_message)
        return text

    return AfterValidator(validate_text)


ConfigPath = Annotated[Path, AfterValidator(_resolve_path)]
SecureUrl = Annotated[str, AfterValidator(_validate_secure_url)]
NumericId = Annotated[
    str, _build_pattern_validator(r"-?[0-9]+", "an id is a number, not a name or a link; write its digits")
]


class Role(StrEnum):
    SEND = "send"
    RECOVER = "recover"
    CARRY = "carry"


class ConfigModel(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, allow_inf_nan=False, hide_input_in_errors=True
    )


def _read_secret(description: str, value: SecretStr | None, variable: str | None, file: Path | None) -> str:
    if variable:
        text, source = os.environ.get(variable, ""), f"the environment variable {variable}"
    elif file:
        text, source = read_text(file, description), str(file)
    else:
        text, source = value.get_secret_value() if value else "", "the configuration"
    if not text.strip():
        raise ConfigError(f"{description} is missing: {source} holds nothing.", "Put it there.")
    return text.strip()


def read_text(path: Path, description: str) -> str:
    try:
        return path.read_text(encoding="utf-8-sig")
    except OSError as error:
        raise ConfigError(
            f"{description} cannot be read from {path}: {error.strerror}.", UNREADABLE_FILE_HINT
        ) from None
    except UnicodeDecodeError:
        raise ConfigError(f"{description} cannot be read from {path}: it is not UTF-8.", "Save it as UTF-8.") from None


EnvVarName = Annotated[
    str,
    _build_pattern_validator(
        r"[A-Za-z_][A-Za-z0-9_]*", "this is not a variable name; write the name here, and put the value in the variable"
    ),
]


class BotSettings(ConfigModel):
    name: Annotated[
        str, _build_pattern_validator(r"[\w-]{1,32}", "this cannot be a name; use up to 32 letters, digits, - and _")
    ]
    platform: Platform
    token: SecretStr | None = None
    token_env: EnvVarName | None = None
    token_file: ConfigPath | None = None
    roles: frozenset[Role] = Field(default=frozenset(Role), min_length=1)
    watch: bool | None = None  # None: true if the bot has the `recover` role

    @model_validator(mode="after")
    def _check_token_source(self) -> Self:
        if sum(source is not None for source in (self.token, self.token_env, self.token_file)) != 1:
            raise ValueError("it needs one token; give exactly one of token, token_env and token_file")
        return self

    def read_token(self) -> str:
        return _read_secret(f"The token of bot {self.name}", self.token, self.token_env, self.token_file)


class PersonSettings(ConfigModel):
    name: str = Field(min_length=1)
    telegram: NumericId | None = None
    discord: NumericId | None = None
    operator: bool = False

    @property
    def users(self) -> list[User]:
        ids = {Platform.TELEGRAM: self.telegram, Platform.DISCORD: self.discord}
        return [User(platform, id_, self.name) for platform, id_ in ids.items() if id_]

    @model_validator(mode="after")
    def _check_has_account(self) -> Self:
        if not self.users:
            raise ValueError("this person has no account; give a telegram or a discord user id")
        return self


class RouteSettings(ConfigModel):
    carrier: str  # a bot's name; with a webhook, any Discord bot's
    channel: NumericId
    thread: NumericId | None = None
    topic: str
    title: str = ""
    webhook: SecretStr | None = None
    webhook_env: EnvVarName | None = None
    webhook_file: ConfigPath | None = None

    @model_validator(mode="after")
    def _check_webhook_source(self) -> Self:
        if sum(source is not None for source in (self.webhook, self.webhook_env, self.webhook_file)) > 1:
            raise ValueError("it has two webhooks; give only one of webhook, webhook_env and webhook_file")
        return self

    @property
    def has_webhook(self) -> bool:
        return any(source is not None for source in (self.webhook, self.webhook_env, self.webhook_file))

    def read_webhook(self) -> Webhook | None:
        if not self.has_webhook:
            return None
        description = f"The webhook of channel {self.channel}"
        url = _read_secret(description, self.webhook, self.webhook_env, self.webhook_file)
        if not (match := re.search(r"/webhooks/(\d+)/([\w.-]+)", url)):
            raise ConfigError(f"{description} is not a webhook URL.", "It ends in /webhooks/ID/TOKEN.")
        return Webhook(match[1], match[2])


class TelegramSettings(ConfigModel):
    api: SecureUrl = "https://api.telegram.org"  # methods are at /bot<token>/, files at /file/bot<token>/


class DiscordSettings(ConfigModel):
    api: SecureUrl = "https://discord.com/api/v10"
    gateway: SecureUrl = "wss://gateway.discord.gg"
    cdn: SecureUrl = "https://cdn.discordapp.com"

    @model_validator(mode="after")
    def _check_endpoint_overrides(self) -> Self:
        if ("api" in self.model_fields_set) != ("gateway" in self.model_fields_set):
            raise ValueError("tokens would still go to Discord itself; set api and gateway together")
        return self


class LimitSettings(ConfigModel):
    actions_per_minute: int = Field(default=60, gt=0)  # a person's commands, presses and batches of messages
    sends_per_hour: int = Field(default=20, gt=0)
    engine_jobs: int = Field(default=8, gt=0)
    engine_queue: int = Field(default=64, ge=0)
    upload_bytes: int = Field(default=10_000_000, gt=0, le=MAX_TEXT_CHARS)
    gather_seconds: float = Field(default=0.5, ge=0, le=10)  # messages within this interval are batched
    reveal_seconds: float = Field(default=300, gt=0, le=840)  # Discord lets a bot delete its reply for 15 minutes
    invitation_days: float = Field(default=7, gt=0)
    keep_days: float = Field(default=7, gt=0)  # queued shadows and collected shares
    history_days: float = Field(default=90, gt=0)


def _resolve_engine_paths(engine: EngineSettings, info: ValidationInfo) -> EngineSettings:
    resolved_paths = {name: _resolve_path(value, info) for name, value in engine if isinstance(value, Path)}
    return engine.model_copy(update=resolved_paths)


def _validate_channel_scheme(name: object) -> object:
    names = [scheme.value for scheme in Scheme if scheme.spec.can_post]
    if name not in names:
        raise ValueError(f"choose one of {', '.join(names)}")
    return name


class Config(ConfigModel):
    database: ConfigPath = Field(default_factory=paths.get_default_database_path)
    master_key_file: ConfigPath = Field(default_factory=paths.get_default_master_key_path)
    topics_folder: ConfigPath = Field(default_factory=bags.get_custom_bag_directory)
    log_level: Literal["debug", "info", "warning", "error"] = "info"
    circle: str = Field(default="Home", min_length=1)  # the circle of everybody in `people`
    scheme: Annotated[Scheme, BeforeValidator(_validate_channel_scheme)] = Scheme.COMPACT
    bots: tuple[BotSettings, ...] = ()
    people: tuple[PersonSettings, ...] = ()
    routes: tuple[RouteSettings, ...] = ()
    limits: LimitSettings = LimitSettings()
    engine: Annotated[EngineSettings, AfterValidator(_resolve_engine_paths)] = EngineSettings()
    telegram: TelegramSettings = TelegramSettings()
    discord: DiscordSettings = DiscordSettings()

    @model_validator(mode="after")
    def _check_references(self) -> Self:
        bots = {bot.name: bot for bot in self.bots}
        if len(bots) < len(self.bots):
            raise ValueError("bots: two have the same name; rename one")
        for user, count in Counter(user for person in self.people for user in person.users).items():
            if count > 1:
                raise ValueError(f"people: two have the {user.platform} id {user.id}; make them one entry")
        topics: dict[Channel, str] = {}
        for route_number, route in enumerate(self.routes, 1):
            if not (bot := bots.get(route.carrier)):
                raise ValueError(
                    f"routes[{route_number}].carrier: no bot has this name; write the name of one of the [[bots]]"
                )
            if route.has_webhook and bot.platform is not Platform.DISCORD:
                raise ValueError(f"routes[{route_number}].carrier: only Discord has webhooks; name a Discord bot")
            if not route.has_webhook and Role.CARRY not in bot.roles:
                raise ValueError(
                    f'routes[{route_number}].carrier: bot {bot.name} does not carry; add "carry" to its roles'
                )
            if topics.setdefault(self.get_route_channel(route), route.topic) != route.topic:
                raise ValueError(
                    f"routes[{route_number}].topic: its channel has another topic; give its routes the same one"
                )
        return self

    def get_route_channel(self, route: RouteSettings) -> Channel:
        platform = next(bot.platform for bot in self.bots if bot.name == route.carrier)
        return Channel(platform, route.channel, route.thread or "")
