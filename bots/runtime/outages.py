"""Tracks outages of the bots' connections and of the engine, for `shadowpost health`."""

import logging

from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.store.database import Clock
from shadowpost.client.engine_protocol import Engine
from shadowpost.common.errors import BusyError, ShadowpostError
from shadowpost.common.formatting import format_duration
from shadowpost.core.keys import NO_KEY

log = logging.getLogger(__name__)

MIN_OUTAGE_SECONDS = 300  # shorter outages are not reported
PROBE_INTERVAL_SECONDS = 60


class HealthMonitor:
    def __init__(self, bots: BotRegistry, engine: Engine, clock: Clock) -> None:
        self._bots, self._engine, self._clock = bots, engine, clock
        self._disconnected_at: dict[str, float] = {}  # by bot name
        self._engine_down_at: float | None = None  # start of the first probe that has not succeeded

    async def probe_engine(self) -> None:
        """Send a small request to the engine. This also loads the model before the first user needs it."""
        is_first_attempt = self._engine_down_at is None
        if is_first_attempt:
            self._engine_down_at = self._clock()
        try:
            await self._engine.scan_text("Is the engine there?", [NO_KEY], repair=False)
        except BusyError:
            pass
        except ShadowpostError as error:
            if is_first_attempt:
                log.error("The engine is not ready: %s %s", error.message, error.hint)
            return
        except Exception:  # such as MemoryError, which must not stop the bots
            if is_first_attempt:
                log.exception("The engine is not ready.")
            return
        self._engine_down_at = None

    def get_status(self) -> str:
        """Describe the current outages, or return "". A bot's outage starts at the first call that observes it."""
        bots, now = self._bots, self._clock()
        disconnected = [name for name, bot in bots.adapters.items() if name in bots.started and not bot.is_connected]
        self._disconnected_at = {name: self._disconnected_at.get(name, now) for name in disconnected}
        lines = [
            f"Bot {name} has been cut off from {bots.adapters[name].platform.title()} for "
            f"{format_duration(now - since)}."
            for name, since in self._disconnected_at.items()
            if now - since >= MIN_OUTAGE_SECONDS
        ]
        if not_started := [name for name in bots.adapters if name not in bots.started]:
            lines.append(f"Not logged in: {', '.join(not_started)}.")
        if self._engine_down_at is not None and now - self._engine_down_at >= MIN_OUTAGE_SECONDS:
            lines.append(f"The engine has not answered for {format_duration(now - self._engine_down_at)}.")
        return " ".join(lines)
