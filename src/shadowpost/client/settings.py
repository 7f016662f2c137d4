"""The settings of the engine's client and server."""

import ipaddress
from pathlib import Path
from typing import Annotated, Literal, Self

from pydantic import AfterValidator, BaseModel, ConfigDict, Field, HttpUrl, SecretStr, field_validator, model_validator

DEFAULT_PORT = 8470
MAX_PROCESSES = 64

DeviceName = Literal["auto", "cpu", "cuda"]
UserPath = Annotated[Path, AfterValidator(Path.expanduser)]


def is_loopback(host: str) -> bool:
    """Return whether `host` is a loopback address or `localhost`. Other names can resolve differently later."""
    try:
        return ipaddress.ip_address(host).is_loopback
    except ValueError:
        return host.lower() == "localhost"


class EngineSettings(BaseModel):
    """The configuration's `[engine]` table."""

    model_config = ConfigDict(extra="forbid", frozen=True, hide_input_in_errors=True)

    url: str | None = Field(default=None, description="The engine to use. Without it, the engine runs in this process.")
    token: SecretStr | None = Field(default=None, description="The bearer token, for client and server.")
    token_file: UserPath | None = Field(default=None, description="A file that holds the token.")
    ca_file: UserPath | None = Field(default=None, description="The only certificates that the client trusts, as PEM.")
    retry_seconds: float = Field(
        default=30, ge=0, allow_inf_nan=False, description="How long the client retries during an outage."
    )
    device: DeviceName = Field(default="auto", description="Where the model runs.")
    host: str = Field(default="127.0.0.1", min_length=1, description="The address that the server listens on.")
    port: int = Field(default=DEFAULT_PORT, ge=0, le=65535, description="The port that the server listens on.")
    tls_cert: UserPath | None = Field(default=None, description="The server's certificate chain, as PEM.")
    tls_key: UserPath | None = Field(default=None, description="That certificate's private key, as PEM.")
    processes: int | None = Field(
        default=None, ge=1, le=MAX_PROCESSES, description="How many engine processes to serve from on this machine."
    )
    replicas: int = Field(default=0, ge=0, description="How many replicas to serve from on Ray. 0 is without Ray.")
    ray_address: str | None = Field(default=None, description="The Ray cluster's head, if not the one on this machine.")

    @field_validator("url")
    @classmethod
    def _check_url(cls, url: str | None) -> str | None:
        if url is None or not url.strip():
            return None
        format_error = ValueError(f"the engine's URL looks like https://127.0.0.1:{DEFAULT_PORT} or https://HOST:PORT")
        try:
            parts = HttpUrl(url.strip())
        except ValueError:
            raise format_error from None
        if parts.host is None or parts.port == 0 or parts.query or parts.fragment:
            raise format_error
        if parts.username or parts.password:
            raise ValueError("the engine's URL takes no user or password; set token or token_file")
        if parts.scheme == "http" and not is_loopback(parts.host.strip("[]")):
            raise ValueError("an engine on another machine needs https, or secrets would cross the network in clear")
        return str(parts).rstrip("/")

    @model_validator(mode="after")
    def _check_token(self) -> Self:
        if self.token is not None and self.token_file is not None:
            raise ValueError("set token or token_file, not both")
        return self
