"""Send a secret as n ordinary chat messages; any k of them recover it.

The names here are the public API, which docs/reference/python.md describes. Every command imports this module, so it
imports each of them on first use.
"""

from importlib import import_module
from typing import TYPE_CHECKING

__all__ = [
    "NO_KEY",
    "AsyncClient",
    "Bag",
    "BagError",
    "BusyError",
    "Client",
    "DecodeFailure",
    "DecodedMessage",
    "EngineSettings",
    "FailureReason",
    "GenerationError",
    "InconsistentSharesError",
    "InputError",
    "InvalidKeyError",
    "Key",
    "KeyFile",
    "Objective",
    "RecoveryError",
    "RecoveryResult",
    "ScanResult",
    "Scheme",
    "Shadow",
    "ShadowpostError",
    "ShareGroup",
    "TooFewSharesError",
    "TooLargeError",
    "UnavailableError",
    "UnknownFormatError",
    "group_by_secret",
    "load_key_file",
]

if TYPE_CHECKING:
    from shadowpost.api import AsyncClient, Client, load_key_file
    from shadowpost.bags import Bag, BagError
    from shadowpost.client.settings import EngineSettings
    from shadowpost.common.errors import (
        BusyError,
        GenerationError,
        InconsistentSharesError,
        InputError,
        InvalidKeyError,
        RecoveryError,
        ShadowpostError,
        TooFewSharesError,
        TooLargeError,
        UnavailableError,
        UnknownFormatError,
    )
    from shadowpost.core.key_file import KeyFile
    from shadowpost.core.keys import NO_KEY, Key
    from shadowpost.core.results import DecodedMessage, DecodeFailure, FailureReason, RecoveryResult, ScanResult, Shadow
    from shadowpost.core.schemes import Objective, Scheme
    from shadowpost.core.share_groups import ShareGroup, group_by_secret
else:

    def __getattr__(name: str) -> object:
        if name in __all__:
            for module_name in "common.errors", "bags", "core.results", "core.keys", "api":
                if hasattr(module := import_module(f"{__name__}.{module_name}"), name):
                    return getattr(module, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return __all__
