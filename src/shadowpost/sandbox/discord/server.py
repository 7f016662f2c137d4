"""The HTTP server: the REST API with fault injection, the gateway endpoint and the CDN."""

import asyncio
import copy
import json
from functools import partial

from aiohttp import web

from shadowpost.sandbox.discord import payloads, rest
from shadowpost.sandbox.discord.call import DiscordCall, RouteHandler
from shadowpost.sandbox.discord.gateway import FakeGatewayConnection
from shadowpost.sandbox.discord.model import DiscordApiError
from shadowpost.sandbox.discord.state import DiscordState
from shadowpost.sandbox.user import Fault

API_PREFIX = "/api/v10"


class DiscordHttpServer:
    def __init__(self, state: DiscordState) -> None:
        self.is_down = False
        self.calls: list[DiscordCall] = []
        self._state = state
        app = web.Application(client_max_size=2 * payloads.MAX_UPLOAD_BYTES)
        for (method, route), handler in rest.ROUTES.items():
            app.router.add_route(method, API_PREFIX + route, partial(self._handle_api, route, handler))
        app.router.add_get("/gateway", self._handle_gateway)
        app.router.add_get("/cdn/attachments/{channel}/{id}/{name}", self._handle_cdn)
        # The access log is off because paths contain tokens.
        self._runner = web.AppRunner(app, access_log=None, handler_cancellation=True, shutdown_timeout=0.01)

    async def start(self) -> None:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self._state.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"

    async def close(self) -> None:
        await self._runner.cleanup()

    async def _handle_api(self, route: str, handler: RouteHandler, request: web.Request) -> web.Response:
        call = await DiscordCall.from_request(self._state, route, request)
        original_body = copy.deepcopy(call.body)
        try:
            if self.is_down:
                raise rest.build_unavailable_error()
            call.response = handler(call)
            call.status = 204 if call.response is None else 200
            if call.fault == rest.LATE_SERVER_ERROR:
                raise DiscordApiError(502, 0, "Bad Gateway")
        except DiscordApiError as error:
            call.status, call.response = error.status, error.body
            call.headers |= error.headers
        call.body = original_body
        self.calls.append(call)
        self._state.changes.notify()
        if call.fault == Fault.LOST_RESPONSE and request.transport:
            request.transport.abort()
        if call.fault == rest.NO_RESPONSE:
            await asyncio.Event().wait()
        # discord.py parses only this exact content type, and treats a 429 without a Via header as a ban.
        headers = call.headers | {"Via": "1.1 google"}
        if call.response is None:
            return web.Response(status=call.status, headers=headers)
        body = json.dumps(call.response).encode()
        return web.Response(status=call.status, headers=headers, body=body, content_type="application/json")

    async def _handle_gateway(self, request: web.Request) -> web.StreamResponse:
        if self.is_down:
            raise web.HTTPServiceUnavailable
        return await FakeGatewayConnection(self._state).handle_request(request)

    async def _handle_cdn(self, request: web.Request) -> web.Response:
        if self.is_down:
            raise web.HTTPServiceUnavailable
        attachment = self._state.attachments.get(int(request.match_info["id"]))
        if attachment is None:
            raise web.HTTPNotFound
        return web.Response(body=attachment.data)
