"""Scans text for shadows under any number of stored keys."""

import logging
from collections.abc import Sequence
from dataclasses import dataclass, replace

from shadowpost.bags import BagError
from shadowpost.bots.runtime.topic_cache import TopicCache
from shadowpost.bots.store.circles import KeysById
from shadowpost.client.engine_protocol import Engine, ProgressCallback
from shadowpost.core.key_file import MAX_KEYS
from shadowpost.core.results import DecodedMessage, DecodeFailure, ScanResult

log = logging.getLogger(__name__)


@dataclass
class ShadowScanner:
    engine: Engine
    topics: TopicCache

    async def scan_text(
        self, text: str, keys: KeysById, *, repair: bool = True, progress: ProgressCallback | None = None
    ) -> ScanResult:
        """Scan `text` in batches of `MAX_KEYS` keys. Each `key_index` in the result is a key id from `keys`."""
        try:
            await self.topics.reload_topics()  # the command line may have used a topic that was added after start-up
        except BagError as error:
            log.warning("Scanning continues with the topics that were loaded before. %s", error)
        key_ids = list(keys)
        decoded: list[DecodedMessage] = []
        failures: Sequence[DecodeFailure] = ()
        for start in range(0, len(key_ids), MAX_KEYS):
            batch_ids = key_ids[start : start + MAX_KEYS]
            scan_result = await self.engine.scan_text(
                text,
                [keys[id_] for id_ in batch_ids],
                self.topics.library.custom_bags,
                repair=repair,
                progress=progress,
            )
            decoded += [replace(item, key_index=batch_ids[item.key_index]) for item in scan_result.messages]
            failures = [item for item in scan_result.failures if not start or item in failures]
        return ScanResult(tuple(decoded), tuple(failures))
