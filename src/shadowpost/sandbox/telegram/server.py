"""The Bot API over HTTP on loopback, with fault injection."""

import asyncio
import re
from dataclasses import dataclass, field
from typing import Literal

from aiohttp import web

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.telegram.flood import FloodControl, build_rate_limit_error
from shadowpost.sandbox.telegram.methods import BotApiMethods
from shadowpost.sandbox.telegram.network import TelegramState
from shadowpost.sandbox.telegram.objects import TelegramApiError, TelegramBotUser
from shadowpost.sandbox.telegram.text import Json
from shadowpost.sandbox.user import Fault

MAX_UPLOAD_BYTES = 50 * 2**20
RETRY_AFTER_SECONDS = 1
POST_METHOD = "posts"  # pseudo-method: sendMessage to a group or channel

TelegramFault = Fault | Literal["stall"]
"""In a stall the request takes effect and no response is sent, so that the client times out."""


@dataclass
class TelegramCall:
    account: str
    method: str
    params: dict[str, str | File] = field(repr=False)
    response: Json | None = field(default=None, repr=False)


class TelegramHttpServer:
    def __init__(self, state: TelegramState) -> None:
        self.url = ""
        self.is_down = False
        self.flood = FloodControl()
        self.calls: list[TelegramCall] = []
        self._state = state
        self._pending_faults: dict[str, list[TelegramFault | None]] = {}
        app = web.Application(client_max_size=MAX_UPLOAD_BYTES)
        app.router.add_route("*", "/bot{token}/{method}", self._handle_call)
        app.router.add_get("/file/bot{token}/documents/{file}", self._handle_download)
        # No access log: every path contains a token.
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    def inject_fault(self, method: str, fault: TelegramFault, *, times: int = 1, after: int = 0) -> None:
        """Queue faults for the next calls of `method`, which may be `POST_METHOD`."""
        self._pending_faults.setdefault(method, []).extend([None] * after + [fault] * times)

    def _find_bot(self, request: web.Request) -> TelegramBotUser | None:
        return next((bot for bot in self._state.list_bots() if bot.token == request.match_info["token"]), None)

    async def _handle_download(self, request: web.Request) -> web.Response:
        data = self._state.files.get(request.match_info["file"])
        if self.is_down:
            return _build_bad_gateway()
        if data is None or self._find_bot(request) is None:
            return _build_response(TelegramApiError(404, "Not Found").response)
        return web.Response(body=data)

    async def _handle_call(self, request: web.Request) -> web.Response:
        bot = self._find_bot(request)
        if self.is_down:
            return _build_bad_gateway()
        if bot is None:
            return _build_response(TelegramApiError(401, "Unauthorized").response)
        call = TelegramCall(bot.name, request.match_info["method"], await _read_params(request))
        self.calls.append(call)
        is_post = call.method == "sendMessage" and str(call.params.get("chat_id")).startswith(("-", "@"))
        queue = (is_post and self._pending_faults.get(POST_METHOD)) or self._pending_faults.get(call.method)
        fault = queue.pop(0) if queue else None
        if fault == Fault.SERVER_ERROR:
            return _build_bad_gateway()
        call.response = (
            build_rate_limit_error(RETRY_AFTER_SECONDS).response
            if fault == Fault.RATE_LIMIT
            else await self._run_method(bot, call, fault)
        )
        self._state.changes.notify()
        if fault == "stall":
            await asyncio.Event().wait()
        if fault == Fault.LOST_RESPONSE and request.transport:
            request.transport.abort()
        return _build_bad_gateway() if self.is_down else _build_response(call.response)

    async def _run_method(self, bot: TelegramBotUser, call: TelegramCall, fault: TelegramFault | None) -> Json:
        params = dict(call.params)
        if fault == Fault.ALTERED_TEXT:
            params["text"] = str(params["text"]).replace(" ", "", 1)
        name = re.sub(r"(?=[A-Z])", "_", call.method).lower()
        method = getattr(BotApiMethods(self._state, self.flood, bot, params), name, None)
        if method is None or name.startswith("_"):
            return TelegramApiError(404, "Not Found").response
        try:
            return {"ok": True, "result": await method()}
        except TelegramApiError as error:
            return error.response


async def _read_params(request: web.Request) -> dict[str, str | File]:
    """Parse the request's form, in which all values except strings and files are JSON."""
    params: dict[str, str | File] = {}
    for name, value in (await request.post()).items():
        if isinstance(value, web.FileField):
            with value.file:
                params[name] = File(value.filename, value.file.read())
        else:
            params[name] = value if isinstance(value, str) else value.decode()
    return params


def _build_response(body: Json) -> web.Response:
    return web.json_response(body, status=body.get("error_code", 200))


def _build_bad_gateway() -> web.Response:
    return _build_response(TelegramApiError(502, "Bad Gateway").response)
