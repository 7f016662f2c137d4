"""Discord's endpoints and timeouts, and the translation of discord.py's errors to `ChatError`."""

import asyncio
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from contextvars import ContextVar
from http import HTTPStatus

import aiohttp
import discord
from yarl import URL

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.tls import get_ssl_context
from shadowpost.config.models import DiscordSettings

RESPONSE_TIMEOUT_SECONDS = 20.0
DEFAULT_RETRY_SECONDS = 60.0
# Unknown Channel, Unknown Message and so on. For a webhook's unknown thread, the HTTP status is 400.
_NOT_FOUND_CODES = range(10000, 11000)
_UNKNOWN_GUILD = 10004  # also for a server that exists, if the bot is not in it
_INVALID_WEBHOOK_TOKEN = 50027
_DM_RATE_LIMIT_CODE = 40003
_TRANSIENT_CODES = (40004, 40006, 40333)  # sending or a feature is temporarily disabled, or Cloudflare blocked it
_PROXY_STATUSES = (403, 404, 408)  # without an error code, these come from a proxy, not from the API
_FILTERED_CODES = (200000, 200001, 240000)  # by AutoMod, or by Discord's own link filter

_deadline: ContextVar[asyncio.Timeout | None] = ContextVar("deadline", default=None)


def configure_endpoints(settings: DiscordSettings) -> None:
    """Set discord.py's URLs, which are process-wide. It never fetches the gateway URL from the API."""
    if "api" in settings.model_fields_set:
        discord.http.Route.BASE = settings.api
        discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY = URL(settings.gateway)
    if "cdn" in settings.model_fields_set:
        discord.Asset.BASE = settings.cdn


@asynccontextmanager
async def translate_errors() -> AsyncIterator[None]:
    """Convert the library's errors to `ChatError`, without chaining, since their text has URLs with tokens."""
    try:
        async with asyncio.timeout(None) as deadline:
            reset_token = _deadline.set(deadline)
            try:
                yield
            finally:
                _deadline.reset(reset_token)
    except discord.LoginFailure:
        raise base.InvalidTokenError("Discord does not accept the token") from None
    except discord.RateLimited as error:
        raise base.RateLimitedError(error.retry_after) from None
    except discord.HTTPException as error:
        raise _to_platform_error(error.status, error.code, error.response.headers.get("Retry-After")) from None
    except (aiohttp.ClientError, OSError, discord.DiscordException) as error:
        raise base.TransientError(f"no valid response from Discord ({type(error).__name__})") from None


def _to_platform_error(status: int, code: int, retry_after: str | None) -> base.ChatError:
    reason = f"Discord answered {status}, code {code}"
    if status == HTTPStatus.TOO_MANY_REQUESTS or code == _DM_RATE_LIMIT_CODE:
        return base.RateLimitedError(float(retry_after or DEFAULT_RETRY_SECONDS))
    if code == _UNKNOWN_GUILD:
        return base.ChatNotFoundError(reason)
    if code in _NOT_FOUND_CODES or code == _INVALID_WEBHOOK_TOKEN:
        return base.NotFoundError(reason)
    if status == HTTPStatus.UNAUTHORIZED:
        return base.InvalidTokenError(reason)
    if (
        status >= HTTPStatus.INTERNAL_SERVER_ERROR
        or code in _TRANSIENT_CODES
        or (status in _PROXY_STATUSES and not code)
    ):
        return base.TransientError(reason)
    return base.ContentRejectedError(reason) if code in _FILTERED_CODES else base.PermanentError(reason)


def create_connector() -> aiohttp.TCPConnector:
    """Return a connector without a connection limit, like the library's default."""
    return aiohttp.TCPConnector(limit=0, ssl=get_ssl_context())


def create_timeout_trace() -> aiohttp.TraceConfig:
    """Return a trace that applies `RESPONSE_TIMEOUT_SECONDS` to each request inside `translate_errors`.

    The timeout excludes the library's delays between requests, because a client that is cancelled while it waits for
    the global rate limit never sends another request.
    """

    async def start_timer(*_: object) -> None:
        if deadline := _deadline.get():
            deadline.reschedule(asyncio.get_running_loop().time() + RESPONSE_TIMEOUT_SECONDS)

    async def stop_timer(*_: object) -> None:
        if deadline := _deadline.get():
            deadline.reschedule(None)

    trace = aiohttp.TraceConfig()
    trace.on_request_start.append(start_timer)
    trace.on_request_end.append(stop_timer)
    return trace


@asynccontextmanager
async def open_webhook(webhook: base.Webhook) -> AsyncIterator[discord.Webhook]:
    """Yield a webhook client that needs no login and does not retry.

    By default the library retries after a 5xx, or after a connection reset on macOS and Windows, with no nonce to
    prevent a duplicate. It also waits for a 429 of any length.
    """

    async def send_once(request: aiohttp.ClientRequest, send: aiohttp.ClientHandlerType) -> aiohttp.ClientResponse:
        async with translate_errors():
            response = await send(request)
            await response.read()
        if response.status == HTTPStatus.TOO_MANY_REQUESTS or response.status >= HTTPStatus.INTERNAL_SERVER_ERROR:
            raise _to_platform_error(response.status, 0, response.headers.get("Retry-After"))
        return response

    timeout = aiohttp.ClientTimeout(total=RESPONSE_TIMEOUT_SECONDS)
    async with (
        translate_errors(),
        aiohttp.ClientSession(connector=create_connector(), middlewares=[send_once], timeout=timeout) as session,
    ):
        yield discord.Webhook.partial(int(webhook.id), webhook.token, session=session)
