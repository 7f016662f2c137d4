"""The gateway: hello, identify or resume, heartbeats, and the stream of events."""

import asyncio
from contextlib import suppress

from aiohttp import WSMsgType, web

from shadowpost.sandbox.discord import payloads
from shadowpost.sandbox.discord.model import Intent, Json
from shadowpost.sandbox.discord.state import DiscordState, GatewaySession

HEARTBEAT, IDENTIFY, RESUME, INVALID_SESSION, HELLO, HEARTBEAT_ACK = 1, 2, 6, 9, 10, 11
AUTHENTICATION_FAILED, DISALLOWED_INTENTS = 4004, 4014
HEARTBEAT_MS = 41_250


def get_gateway_url(url: str) -> str:
    return url.replace("http://", "ws://", 1) + "/gateway"


class FakeGatewayConnection:
    """One socket. Frames are plain text, which a client that asked for compression accepts too."""

    def __init__(self, state: DiscordState) -> None:
        self._state = state
        self._socket = web.WebSocketResponse(timeout=0.1)
        self._session: GatewaySession | None = None
        self._send_task: asyncio.Task[None] | None = None

    async def handle_request(self, request: web.Request) -> web.WebSocketResponse:
        await self._socket.prepare(request)
        try:
            with suppress(ConnectionError):
                await self._socket.send_json({"op": HELLO, "d": {"heartbeat_interval": HEARTBEAT_MS}})
                async for frame in self._socket:
                    if frame.type is WSMsgType.TEXT:
                        await self._handle_frame(frame.json())
        finally:
            if self._send_task:
                self._send_task.cancel()
            if self._session and self._session.socket is self._socket:
                self._session.socket = None
            self._state.changes.notify()
        return self._socket

    async def _handle_frame(self, frame: Json) -> None:
        if frame["op"] == HEARTBEAT:
            await self._socket.send_json({"op": HEARTBEAT_ACK})
        elif frame["op"] == IDENTIFY:
            await self._handle_identify(frame["d"])
        elif frame["op"] == RESUME:
            await self._handle_resume(frame["d"])

    async def _handle_identify(self, data: Json) -> None:
        state, intents = self._state, Intent(data["intents"])
        if bot := state.find_bot_by_token(data["token"]):
            state.count_login(bot)
        bot = state.find_bot_by_token(data["token"])
        if bot is None or (Intent.MESSAGE_CONTENT in intents and not bot.message_content):
            await self._socket.close(code=DISALLOWED_INTENTS if bot else AUTHENTICATION_FAILED)
            return
        session = GatewaySession(bot, intents)
        state.sessions = [old for old in state.sessions if old.bot is not bot or old.socket is not None] + [session]
        guilds = [guild for guild in state.guilds.values() if bot in guild.members]
        ready = {
            "v": 10,
            "user": payloads.build_current_user(bot),
            "application": {"id": str(bot.id), "flags": payloads.build_application(bot)["flags"]},
            "guilds": [{"id": str(guild.id), "unavailable": True} for guild in guilds],
            "session_id": session.id,
            "resume_gateway_url": get_gateway_url(state.url),
        }
        session.dispatch_event("READY", ready)
        for guild in guilds if Intent.GUILDS in intents else ():
            session.dispatch_event(
                "GUILD_CREATE", payloads.build_guild(guild, state.channels.values(), bot) | {"unavailable": False}
            )
        self._attach_session(session, 0)

    async def _handle_resume(self, data: Json) -> None:
        for session in self._state.sessions:
            if (session.id, session.bot.token) == (data["session_id"], data["token"]):
                session.dispatch_event("RESUMED", {})
                self._attach_session(session, data["seq"] or 0)
                return
        await self._socket.send_json({"op": INVALID_SESSION, "d": False})

    def _attach_session(self, session: GatewaySession, sent_count: int) -> None:
        self._session, session.socket = session, self._socket
        self._send_task = asyncio.create_task(self._send_events(session, sent_count))
        self._state.changes.notify()

    async def _send_events(self, session: GatewaySession, sent_count: int) -> None:
        with suppress(ConnectionError):
            while True:
                with suppress(TimeoutError):
                    for event in await session.changes.wait_until(lambda: session.events[sent_count:]):  # noqa: B023
                        await self._socket.send_json(event)
                        sent_count += 1
