"""The topic library, kept in step with the directory of custom bags."""

import asyncio
import logging
from collections.abc import Sequence
from pathlib import Path

from shadowpost import bags

log = logging.getLogger(__name__)


class TopicCache:
    def __init__(self, directory: Path) -> None:
        self._directory = directory
        self._saved_bags: Sequence[bags.Bag | bags.InvalidBag] = ()
        self.library = bags.BagLibrary()
        self._update_library(bags.load_custom_bags(directory))

    async def reload_topics(self) -> None:
        self._update_library(await asyncio.to_thread(bags.load_custom_bags, self._directory))

    def _update_library(self, saved_bags: Sequence[bags.Bag | bags.InvalidBag]) -> None:
        """Rebuild `library` from `saved_bags`. A bag whose file became invalid stays in memory, for decoding."""
        if saved_bags == self._saved_bags:
            return
        damaged = [bag for bag in saved_bags if isinstance(bag, bags.InvalidBag)]
        for bag in damaged:
            if bag not in self.library.invalid_bags:
                log.error("%s Nothing is written on topic %s until that is fixed.", bag.error_message, bag.name)
        damaged_versions = {(bag.name, bag.version) for bag in damaged}
        cached_bags = [bag for bag in self.library.custom_bags if (bag.name, bag.version) in damaged_versions]
        self._saved_bags, self.library = saved_bags, bags.BagLibrary([*saved_bags, *cached_bags])
