"""The KV cache entries of the shipped bags' prompts, stored on disk. This halves the time of a cold command.

All are stored together and custom bags never are, so the files reveal nothing about which bags were used.
Only the CPU uses them: a GPU computes a prompt in less time than it takes to read one.
"""

import hashlib
from collections.abc import Iterable, Sequence
from pathlib import Path

import numpy as np

from shadowpost.engine.model.cache_files import read_entry, write_entry
from shadowpost.engine.model.llama import LlamaModel


class PrefixCache:
    """A file holds the slots of all but a prompt's last token. Its name is a digest of the prompt and the model."""

    def __init__(self, model: LlamaModel, directory: Path, model_digest: str) -> None:
        self._model, self._directory, self._model_digest = model, directory, model_digest

    def store_prompts(self, prompts: Iterable[Sequence[int]]) -> None:
        """Compute and store each prompt that has no file. The model's KV cache must not be in use."""
        for prompt in prompts:
            if not (path := self._get_path(prompt)).exists():
                slots = np.arange(1, len(prompt), dtype=np.int32)
                self._model.prefill_cache(prompt[:-1], slots)
                write_entry(path, self._model.kv_cache[:, :, :, slots].tobytes())

    def restore_prompt(self, prompt: Sequence[int], slots: np.ndarray) -> int:
        """Fill `slots` from the file, and return the count. A damaged file is deleted and rebuilt at the next start."""
        if (data := read_entry(self._get_path(prompt))) is None:
            return 0
        cache = self._model.kv_cache
        cache[:, :, :, slots[:-1]] = np.frombuffer(data, np.int16).reshape(*cache.shape[:3], -1, cache.shape[4])
        return len(slots) - 1

    def _get_path(self, prompt: Sequence[int]) -> Path:
        digest = hashlib.sha256(f"{self._model_digest} {list(prompt)}".encode()).hexdigest()
        return self._directory / f"{digest[:32]}.cells"
