"""An aiohttp transport for python-telegram-bot.

The default transport is httpx, whose pool scans every connection for every queued request. With fifty active users,
that took a third of the event loop's time.
"""

import logging
from collections.abc import Callable
from typing import Any

import aiohttp
import telegram
from telegram.error import NetworkError, TimedOut
from telegram.request import BaseRequest, RequestData

from shadowpost.bots.platforms.telegram.content import UNPARSED_FIELDS
from shadowpost.bots.platforms.tls import get_ssl_context

MAX_CONNECTIONS = 256
CONNECT_TIMEOUT_SECONDS = 10.0
REQUIRED_MESSAGE_FIELDS = ("message_id", "date", "chat")

log = logging.getLogger(__name__)


class AiohttpRequest(BaseRequest):
    """Sends each request once. Updates for which `is_pending(update_id)` is True are reduced to their id."""

    def __init__(self, timeout_seconds: float, is_pending: Callable[[int], bool], *, use_proxy: bool) -> None:
        self._timeout_seconds = timeout_seconds
        self._is_pending = is_pending
        connector = aiohttp.TCPConnector(limit=MAX_CONNECTIONS, ssl=get_ssl_context())
        self._session = aiohttp.ClientSession(connector=connector, trust_env=use_proxy)

    @property
    def read_timeout(self) -> float:
        return self._timeout_seconds

    async def initialize(self) -> None:
        """Do nothing, since `__init__` opens the session."""

    async def shutdown(self) -> None:
        await self._session.close()

    async def do_request(
        self,
        url: str,
        method: str,
        request_data: RequestData | None = None,
        read_timeout: object = None,
        write_timeout: object = None,
        connect_timeout: object = None,
        pool_timeout: object = None,
    ) -> tuple[int, bytes]:
        """Send a request. Only a poll passes `read_timeout`. aiohttp's errors quote the token, so are not chained."""
        seconds = read_timeout if isinstance(read_timeout, int | float) else self._timeout_seconds
        timeout = aiohttp.ClientTimeout(
            total=CONNECT_TIMEOUT_SECONDS + 2 * seconds, connect=CONNECT_TIMEOUT_SECONDS, sock_read=seconds
        )
        if self._session.closed:
            raise NetworkError("the bot has stopped")
        try:
            async with self._session.request(
                method, url, data=_build_form_data(request_data), timeout=timeout, allow_redirects=False
            ) as response:
                # The library would interpret a proxy's 403 or 404 as a ban or an invalid token.
                if method == "POST" and response.content_type != "application/json":
                    raise NetworkError("the response is not from the Bot API")
                return response.status, await response.read()
        except TimeoutError:
            raise TimedOut from None
        except (aiohttp.ClientError, OSError) as error:
            raise NetworkError(type(error).__name__) from None

    def parse_json_payload(self, payload: bytes) -> dict[str, Any]:  # type: ignore[override]
        """Parse `payload`, reducing pending updates to their id and dropping fields that the library cannot parse.

        An unparsable update would fail its whole batch at every poll. Pending updates are repeated at every poll until
        they are confirmed, and parsing a page of them each time would delay other users.
        """
        response = BaseRequest.parse_json_payload(payload)
        result = response.get("result")
        for index, item in enumerate(result if isinstance(result, list) else []):
            if "update_id" not in item:
                continue
            if self._is_pending(item["update_id"]):
                response["result"][index] = {"update_id": item["update_id"]}
            elif not _can_parse(item):
                log.warning("This version of python-telegram-bot cannot parse all of update %d.", item["update_id"])
                response["result"][index] = _drop_unparsable_fields(item)
        return response


def _build_form_data(data: RequestData | None) -> aiohttp.FormData | None:
    if data is None:
        return None
    form = aiohttp.FormData(data.json_parameters)
    for field, (name, content, content_type) in data.multipart_data.items():
        form.add_field(field, content, filename=name, content_type=content_type)
    return form


def _drop_unparsable_fields(update: dict[str, Any]) -> dict[str, Any]:
    """Keep each field of the update's message that the library accepts, so that the message is still answered."""
    reduced = {"update_id": update["update_id"]}
    for update_type in update.keys() & {telegram.Update.MESSAGE, telegram.Update.CHANNEL_POST}:
        message = update[update_type]
        required = {name: message.get(name) for name in REQUIRED_MESSAGE_FIELDS}
        valid = {
            name: value
            for name, value in message.items()
            if _can_parse(reduced | {update_type: required | {name: value}})
        }
        if valid:
            return reduced | {update_type: valid | {UNPARSED_FIELDS: sorted(message.keys() - valid.keys())}}
    return reduced


def _can_parse(update: dict[str, Any]) -> bool:
    try:
        telegram.Update.de_json(update)
    except TypeError, KeyError, ValueError, AttributeError:
        return False
    return True
