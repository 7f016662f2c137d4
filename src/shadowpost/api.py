"""The public API: `AsyncClient`, and its blocking form `Client`. docs/reference/python.md describes both."""

import asyncio
import secrets
import threading
from collections.abc import Coroutine, Iterable, Sequence
from concurrent.futures import CancelledError
from itertools import cycle, islice
from pathlib import Path
from typing import Any, Self

from shadowpost.bags import Bag, BagError, BagLibrary
from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.client.settings import EngineSettings
from shadowpost.common.errors import InputError, RecoveryError, TooFewSharesError, UnavailableError
from shadowpost.common.formatting import format_count
from shadowpost.core.key_file import MAX_FILE_BYTES, KeyFile
from shadowpost.core.keys import Key
from shadowpost.core.results import RecoveryResult, ScanResult, Shadow
from shadowpost.core.schemes import Objective, Scheme, validate_split
from shadowpost.core.share_groups import ShareGroup, group_by_secret


def create_client(settings: EngineSettings) -> Engine:
    """Return the engine that `settings` select. The model loads, or the connection opens, at the first call."""
    if settings.url:
        from shadowpost.client.http_engine import HttpEngine

        return HttpEngine(settings)
    from shadowpost.engine.local_engine import LocalEngine

    return LocalEngine(device=settings.device)


def load_key_file(path: str | Path) -> KeyFile:
    """Read a file that holds a key's eight words, or an export with earlier keys and custom topics."""
    from shadowpost.client.text_extraction import decode_text

    try:
        with Path(path).open("rb") as file:
            return KeyFile.parse(decode_text(file.read(MAX_FILE_BYTES + 1)))
    except OSError as error:  # `path` is not quoted, because it may be a key passed by mistake
        raise InputError(f"Cannot read the key file: {error.strerror}.", "For a key's words, use Key.parse.") from None


def select_bags(topics: Sequence[str | Bag], n: int, custom_bags: Iterable[Bag] | BagLibrary = ()) -> list[Bag]:
    """Return `n` bags: `topics` in rotation or, if it is empty, shipped topics in random order."""
    if len(topics) > n:
        raise InputError(f"There are {len(topics)} topics for {n} shadows.", f"Set n to {len(topics)}, or name fewer.")
    if topics:
        library = custom_bags if isinstance(custom_bags, BagLibrary) else BagLibrary(custom_bags)
        try:
            bags = [topic if isinstance(topic, Bag) else library.get_bag(topic) for topic in topics]
        except BagError as error:
            raise InputError(str(error)) from None
    else:
        bags = BagLibrary().topics  # every recipient has the shipped ones
        secrets.SystemRandom().shuffle(bags)
    return list(islice(cycle(bags), n))


class AsyncClient:
    """Splits and recovers secrets on the engine that `settings` select: by default, one in this process."""

    def __init__(self, settings: EngineSettings | None = None) -> None:
        self._engine = create_client(settings or EngineSettings())

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def close(self) -> None:
        await self._engine.close()

    async def split_secret(
        self,
        secret: bytes,
        key: Key | KeyFile,
        *,
        k: int = 2,
        n: int = 3,
        topics: Sequence[str | Bag] = (),
        scheme: Scheme | str = Scheme.COMPACT,
        objective: Objective | str | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> list[Shadow]:
        """Return `n` shadows, of which any `k` and `key` recover `secret`. Only `NO_KEY` gives keyless shadows."""
        if not isinstance(secret, bytes):
            raise InputError(f"`secret` must be bytes, not {type(secret).__name__}.", "For text, pass text.encode().")
        key_file = _to_key_file(key)
        try:
            scheme, goal = Scheme(scheme), None if objective is None else Objective(objective)
        except ValueError:
            raise InputError(
                f"`scheme` must be one of {', '.join(Scheme)}, and `objective` one of {', '.join(Objective)}."
            ) from None
        validate_split(secret, k, n, pad_to, scheme)
        bags = select_bags([topics] if isinstance(topics, str) else topics, n, key_file.bags)
        return await self._engine.split_secret(
            secret, k, bags, key_file.key, scheme=scheme, goal=goal, pad_to=pad_to, progress=progress
        )

    async def scan_text(
        self,
        text: str | Iterable[str],
        key: Key | KeyFile,
        *,
        bags: Sequence[Bag] = (),
        repair: bool = True,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        """Find the shadows of `key` in `text`, with the shipped bags, those of a key file, and `bags`."""
        key_file = _to_key_file(key)
        texts = list(text) if isinstance(text, Iterable) and not isinstance(text, str) else [text]
        if not all(isinstance(item, str) for item in texts):
            raise InputError("`text` must be a string or several strings.", "For a Shadow, pass shadow.text.")
        keys = await asyncio.to_thread(lambda: key_file.keys) if key_file.previous_keys else (key_file.key,)
        custom_bags = tuple({bag.digest: bag for bag in (*bags, *key_file.bags)}.values())
        return await self._engine.scan_text("\n\n".join(texts), keys, custom_bags, repair=repair, progress=progress)

    async def recover_group(self, group: ShareGroup, *, progress: ProgressCallback | None = None) -> RecoveryResult:
        """Recover the secret of one group from `group_by_secret`."""
        return await self._engine.recover_secret(group.shares, progress=progress)

    async def recover_secret(
        self,
        text: str | Iterable[str],
        key: Key | KeyFile,
        *,
        bags: Sequence[Bag] = (),
        progress: ProgressCallback | None = None,
    ) -> bytes:
        """Return the secret whose shadows are in `text`. Raise `RecoveryError` unless exactly one is recoverable."""
        scan_result = await self.scan_text(text, key, bags=bags, progress=progress)
        groups = await asyncio.to_thread(group_by_secret, scan_result.messages)
        if not groups:
            raise TooFewSharesError(
                "Found no shadow that opens with this key.",
                "Check the key and any custom topics. Keyless shadows open only with NO_KEY.",
            )
        recoverable = [group for group in groups if group.is_recoverable]
        if not recoverable:
            found_count, threshold = groups[0].shadow_count, groups[0].threshold
            raise TooFewSharesError(
                f"Found {found_count} of {threshold} shadows.",
                f"Add {format_count(threshold - found_count, 'more shadow')}.",
            )
        if len(recoverable) > 1:
            raise RecoveryError(
                f"The text holds {len(recoverable)} secrets.",
                "Choose one with scan_text, group_by_secret and recover_group.",
            )
        return (await self.recover_group(recoverable[0])).secret


class Client:
    """The blocking form of `AsyncClient`, with the same methods. Threads may share one.

    It runs an event loop on its own thread, so it also works where the caller's thread has one, as in a notebook.
    """

    def __init__(self, settings: EngineSettings | None = None) -> None:
        self._client = AsyncClient(settings)
        self._loop, self._stop_event = asyncio.new_event_loop(), asyncio.Event()
        self._lock, self._is_closed = threading.Lock(), False
        self._thread = threading.Thread(target=self._run_loop, name="shadowpost-client", daemon=True)
        self._thread.start()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def close(self) -> None:
        """Cancel the calls in progress, and free the model or the connections."""
        with self._lock:
            if not self._is_closed:
                self._is_closed = True
                self._loop.call_soon_threadsafe(self._stop_event.set)
        self._thread.join()

    def split_secret(
        self,
        secret: bytes,
        key: Key | KeyFile,
        *,
        k: int = 2,
        n: int = 3,
        topics: Sequence[str | Bag] = (),
        scheme: Scheme | str = Scheme.COMPACT,
        objective: Objective | str | None = None,
        pad_to: int = 0,
        progress: ProgressCallback | None = None,
    ) -> list[Shadow]:
        return self._run_call(
            self._client.split_secret(
                secret,
                key,
                k=k,
                n=n,
                topics=topics,
                scheme=scheme,
                objective=objective,
                pad_to=pad_to,
                progress=progress,
            )
        )

    def scan_text(
        self,
        text: str | Iterable[str],
        key: Key | KeyFile,
        *,
        bags: Sequence[Bag] = (),
        repair: bool = True,
        progress: ProgressCallback | None = None,
    ) -> ScanResult:
        return self._run_call(self._client.scan_text(text, key, bags=bags, repair=repair, progress=progress))

    def recover_group(self, group: ShareGroup, *, progress: ProgressCallback | None = None) -> RecoveryResult:
        return self._run_call(self._client.recover_group(group, progress=progress))

    def recover_secret(
        self,
        text: str | Iterable[str],
        key: Key | KeyFile,
        *,
        bags: Sequence[Bag] = (),
        progress: ProgressCallback | None = None,
    ) -> bytes:
        return self._run_call(self._client.recover_secret(text, key, bags=bags, progress=progress))

    def _run_loop(self) -> None:
        async def wait_until_closed() -> None:
            async with self._client:
                await self._stop_event.wait()

        asyncio.run(wait_until_closed(), loop_factory=lambda: self._loop)

    def _run_call[T](self, call: Coroutine[Any, Any, T]) -> T:
        with self._lock:
            if self._is_closed:
                call.close()
                raise UnavailableError("The client is closed.", "Create a new Client.")
            future = asyncio.run_coroutine_threadsafe(call, self._loop)
        try:
            return future.result()
        except CancelledError:
            raise UnavailableError("The client was closed during the call.") from None
        finally:
            future.cancel()  # after a KeyboardInterrupt, stops the engine's work


def _to_key_file(key: Key | KeyFile) -> KeyFile:
    if not isinstance(key, Key | KeyFile):
        raise InputError(
            f"`key` must be a Key or a KeyFile, not {type(key).__name__}.",
            "Use Key.generate(), Key.parse(words) or load_key_file(path). For keyless shadows, pass NO_KEY.",
        )
    return KeyFile(key) if isinstance(key, Key) else key
