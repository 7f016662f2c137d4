"""`shadowpost split --post`: splits on the operator's machine, and stores only shadows for the service to post."""

import time
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from dataclasses import dataclass, field

from shadowpost.bots.context import ServiceContext
from shadowpost.bots.services import config_sync, drafts
from shadowpost.bots.store import Store, circles, people, sends
from shadowpost.bots.store.circles import Circle
from shadowpost.bots.store.database import is_service_running
from shadowpost.bots.store.sends import SendState
from shadowpost.bots.views import sends as reports
from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.common.errors import InputError
from shadowpost.common.formatting import format_count, format_list
from shadowpost.config.models import Config
from shadowpost.core.schemes import Objective, Scheme


@dataclass(frozen=True)
class LocalDraft:
    id: int
    sender_id: int | None
    preview: str = field(repr=False)


class LocalSender:
    def __init__(self, context: ServiceContext) -> None:
        self._context = context
        self._draft_ids: list[int] = []

    async def create_draft(
        self,
        secret: bytes,
        *,
        circle: str | None = None,
        k: int | None = None,
        n: int | None = None,
        scheme: Scheme | None = None,
        objective: Objective | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> LocalDraft:
        db = self._context.store.reader
        operator = await people.get_operator(db)
        target_circle = await self._resolve_circle(circle, operator.id if operator else None)
        sender_id = operator.id if operator and target_circle.has_member(operator.id) else None
        if not await self._context.routes.list_routes(db, target_circle.id, sender_id):
            raise InputError(
                f"There is no route for {target_circle.get_title(sender_id)}.",
                "Add one with /route or in the configuration, or leave out --post.",
            )
        options = drafts.DraftOptions(k, n, objective, pad_to, scheme)
        send_id = await self._context.drafts.create_draft(sender_id, target_circle, secret, options, progress)
        self._draft_ids.append(send_id)
        preview, _ = await reports.render_preview(db, await drafts.require_draft(db, send_id, sender_id), target_circle)
        return LocalDraft(send_id, sender_id, preview)

    async def post_draft(self, draft: LocalDraft) -> str:
        context = self._context
        send = await drafts.require_draft(context.store.reader, draft.id, draft.sender_id)
        circle = await context.drafts.confirm_draft(draft.id, draft.sender_id, send.key_id, SendState.POSTING)
        lines = [
            f"Queued {format_count(send.n * send.set_id.parts, 'message')} for {circle.get_title(draft.sender_id)}."
        ]
        if not is_service_running(context.config.database):
            lines.append("The service is not running: `shadowpost serve` will post them.")
        if draft.sender_id:
            lines.append("The receipt comes in your chat with the bot, and /status shows it.")
        return " ".join(lines)

    async def _resolve_circle(self, name: str | None, operator_id: int | None) -> Circle:
        """Return the circle that `name` selects, among the operator's circles and the configured one."""
        db = self._context.store.reader
        operator_circles = await circles.list_for_person(db, operator_id) if operator_id else []
        candidates = [*operator_circles, await circles.get_configured_circle(db)]
        named_circles = list({c.id: c for c in candidates if c and c.name and c.members}.values())
        requested = " ".join((name or "").casefold().split())
        matches = [
            circle
            for circle in named_circles
            if requested in ("", circle.get_title(operator_id).casefold(), f"#{circle.id}")
        ]
        if len(matches) == 1:
            return matches[0]
        if not named_circles:
            raise InputError("The operator is in no circle.", "Claim the bot and make one with /circle.")
        names = format_list(
            [f"{circle.get_title(operator_id)} (#{circle.id})" for circle in matches or named_circles], max_count=50
        )
        cause = "More than one circle matches." if matches else "The operator is in no circle of that name."
        raise InputError(cause, f"Give --circle the name or the #number of one of these: {names}.")

    async def delete_drafts(self) -> None:
        async with self._context.store.transaction() as db:
            for send_id in self._draft_ids:
                if (send := await sends.get_send(db, send_id)) and send.state is SendState.DRAFT:
                    await sends.delete_send(db, send_id)
        await self._context.store.purge_deleted_data()


@asynccontextmanager
async def open_local_sender(config: Config, engine: Engine) -> AsyncIterator[LocalSender]:
    """Yield a sender, which needs no bot token. The configuration is synchronized only if no service is running."""
    async with Store.open(config.database, config.master_key_file, time.time) as store:
        context = ServiceContext(config, store, engine, time.time)
        context.bots.started.update(context.bots.roles)
        if not is_service_running(config.database):
            await config_sync.sync_config(store, config, context.topics.library)
        sender = LocalSender(context)
        try:
            yield sender
        finally:
            await sender.delete_drafts()
