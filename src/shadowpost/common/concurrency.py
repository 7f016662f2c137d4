"""Bounded concurrency."""

import asyncio
from collections.abc import Awaitable, Callable, Collection


async def run_concurrently[T](
    items: Collection[T], function: Callable[[T], Awaitable[None]], max_concurrency: int
) -> None:
    """Await `function` for each of `items`. The first error cancels the other calls, and is raised unwrapped."""
    pending = iter(items)

    async def run_worker() -> None:
        for item in pending:
            await function(item)

    try:
        async with asyncio.TaskGroup() as group:
            for _ in range(min(max_concurrency, len(items))):
                group.create_task(run_worker())
    except ExceptionGroup as errors:
        raise errors.exceptions[0] from None
