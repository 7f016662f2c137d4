"""Checks, fetches and removes recorded posts on their platforms."""

import asyncio
from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass
from functools import partial

from shadowpost.bots.platforms.base import (
    ChatError,
    MessageLocation,
    NotFoundError,
    PermanentError,
    PlatformAdapter,
    RateLimitedError,
    RemovalResult,
    TransientError,
    User,
)
from shadowpost.bots.runtime.bot_registry import BotRegistry
from shadowpost.bots.runtime.platform_retry import PlatformRetrier
from shadowpost.bots.runtime.task_supervisor import TaskSupervisor
from shadowpost.bots.store import Store, outgoing, routes
from shadowpost.bots.store.database import Clock
from shadowpost.bots.store.job_queue import JobType
from shadowpost.bots.store.outgoing import Post, PostStatus
from shadowpost.config.models import Role

CHECK_TIMEOUT_SECONDS = 20  # no request starts later than this; requests in flight are not cancelled
MAX_CHECK_ATTEMPTS = 3


@dataclass
class PostService:
    store: Store
    tasks: TaskSupervisor
    bots: BotRegistry
    retrier: PlatformRetrier
    clock: Clock

    async def check_posts(self, posts: Sequence[Post]) -> dict[int, PostStatus]:
        """Return the status of each post by its id. Chats are checked concurrently, and each chat's posts in order."""
        deadline = self.clock() + CHECK_TIMEOUT_SECONDS
        statuses = {post.id: PostStatus.UNKNOWN for post in posts}
        posts_by_chat: defaultdict[tuple[str, str], list[Post]] = defaultdict(list)
        for post in posts:
            posts_by_chat[post.channel.platform, post.channel.id].append(post)

        async def check_chat(chat_posts: list[Post]) -> None:
            for post in chat_posts:
                statuses[post.id] = await self._check_post(post, deadline)

        await asyncio.gather(*map(check_chat, posts_by_chat.values()))
        return statuses

    async def _check_post(self, post: Post, deadline: float) -> PostStatus:
        delay = 0.0
        for _ in range(MAX_CHECK_ATTEMPTS):
            if self.clock() + delay > deadline:
                break
            await self.retrier.sleep(delay)
            try:
                await self._read_post(post)
            except RateLimitedError as error:
                delay = error.retry_after
            except ChatError as error:
                return PostStatus.DELETED if isinstance(error, NotFoundError) else PostStatus.UNKNOWN
            else:
                return PostStatus.PRESENT
        return PostStatus.UNKNOWN

    async def _read_post(self, post: Post) -> str | None:
        if not (bot := await self.bots.wait_for_bot(post.bot_name)) or (
            bot.name in self.bots.rejected and not post.webhook
        ):
            raise PermanentError(f"bot {post.bot_name} is not configured, or has no valid token")
        return await bot.read_post(post.channel, post.message_id, post.webhook)

    async def fetch_post_text(self, post: Post, users: Sequence[User]) -> str:
        """Return the text that `post` has on its platform now.

        Telegram returns it only by forwarding the post to the private chat of one of `users`, who must be entitled
        to it. Raises `NotFoundError` only if the post is known to be deleted, and `TransientError` if a later
        attempt may succeed.
        """
        failure: ChatError = PermanentError("no bot can read this post")
        try:
            if text := await self.retrier.call_with_retry(partial(self._read_post, post)):
                return text
        except NotFoundError:
            raise
        except TransientError as error:
            failure = error
        except ChatError:
            pass
        location = MessageLocation(post.channel, post.message_id)
        for bot in self._list_candidate_bots(post):
            for user in [user for user in users if user.platform is bot.platform]:
                try:
                    return await self.retrier.call_with_retry(partial(bot.fetch_message_text, location, user.id))
                except TransientError as error:
                    failure = error
                except ChatError:
                    continue
        raise failure

    async def remove_posts(self, send_id: int) -> dict[Post, RemovalResult | None]:
        """Remove the posts of a retracted send. Return the result of each, which is None if the post may remain."""
        reader = self.store.reader
        for shadow in await outgoing.list_shadows(reader, send_id):  # a request in flight may still create a post
            if route := await routes.get_route(reader, shadow.route_id):
                await self.tasks.wait_for_task((JobType.POST, route.channel_id))
        removals = {}
        for post in await outgoing.list_posts(reader, send_id):
            removals[post] = await self._remove_post(post)
            if removals[post]:
                async with self.store.transaction() as db:
                    await outgoing.delete_post(db, post.id)
        return removals

    async def _remove_post(self, post: Post) -> RemovalResult | None:
        """Remove `post` through its carrier, or else any bot that may delete it. Return None if it may remain."""
        if carrier := self.bots.adapters.get(post.bot_name):
            delete_post = partial(carrier.delete_post, post.channel, post.message_id)
            try:
                if post.webhook:
                    # A webhook that is gone leaves its posts behind, and only a bot can tell or delete them.
                    with suppress(PermanentError):
                        return await self.retrier.call_with_retry(partial(delete_post, post.webhook))
                return await self.retrier.call_with_retry(delete_post)
            except NotFoundError:
                return RemovalResult.DELETED
            except TransientError:
                return None
            except ChatError:
                pass
        for bot in [bot for bot in self._list_candidate_bots(post) if bot is not carrier]:
            # `NotFoundError` proves nothing here: Telegram also returns it if a bot cannot see another bot's post.
            with suppress(ChatError):
                return await self.retrier.call_with_retry(partial(bot.delete_post, post.channel, post.message_id))
        return None

    def _list_candidate_bots(self, post: Post) -> list[PlatformAdapter]:
        """List the bots that can refer to `post` by its message id.

        A post with no link is in a Telegram basic group, where its id denotes another message for each other account.
        """
        bots = self.bots.list_bots(post.channel.platform, Role.RECOVER, Role.SEND, Role.CARRY)
        return [bot for bot in bots if bot.name not in self.bots.rejected and (post.link or bot.name == post.bot_name)]
