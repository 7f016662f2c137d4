"""An engine with the real packing, sharing and sealing, and made-up words in place of the model's."""

import asyncio
import re
import secrets

from shadowpost.client.engine_protocol import validate_text
from shadowpost.core.packing import pack_secret, unpack_secret
from shadowpost.core.results import DecodedMessage, DecodeFailure, FailureReason, RecoveryResult, ScanResult, Shadow
from shadowpost.core.schemes import Scheme, validate_split
from shadowpost.core.sealing import VARIANT_COUNT, ShareCipher, get_sealed_size
from shadowpost.core.sharing import combine_shares, split_payload

WORDS = [a + b + c for a in "bdfgklmn" for b in "aeio" for c in "lmnprstz"]
FIRST_WORD_BY_SCHEME = {
    Scheme.COMPACT: "Talking",
    Scheme.DURABLE: "Thinking",
    Scheme.GTSS: "Speaking",
    Scheme.PD_HC: "Hearing",
    Scheme.PD_AC: "Reading",
}
SCHEME_BY_FIRST_WORD = {first_word: scheme for scheme, first_word in FIRST_WORD_BY_SCHEME.items()}
MESSAGE_PATTERN = re.compile(rf"({'|'.join(SCHEME_BY_FIRST_WORD)})\s+of\s+([a-z0-9-]+),((?:\s+[a-z]+)+)")


class FakeEngine:
    """Clear `unblocked` to hold every call, as a busy engine would; `active_call_count` counts the calls under way."""

    def __init__(self):
        self.unblocked = asyncio.Event()
        self.unblocked.set()
        self.active_call_count = 0

    async def start(self):
        pass

    async def close(self):
        pass

    def get_stats(self):
        return {"requests": self.active_call_count, "rows": 0, "cache_fill": 0, "steps_total": 0, "tokens_total": 0}

    async def split_secret(self, secret, k, bags, key, *, scheme=Scheme.COMPACT, goal=None, pad_to=0, progress=None):
        validate_split(secret, k, len(bags), pad_to, scheme)
        await self._simulate_work(progress)
        share_lists = split_payload(await pack_secret(secret, pad_to), k, len(bags))
        return [_build_shadow(shares, bag, key, scheme) for shares, bag in zip(share_lists, bags, strict=True)]

    async def rewrite_shadow(self, shares, bag, key, *, scheme=Scheme.COMPACT):
        await self._simulate_work(None)
        return _build_shadow(shares, bag, key, scheme)

    async def scan_text(self, text, keys, bags=(), *, repair=True, progress=None):
        validate_text(text)
        await self._simulate_work(progress)
        decoded, failures = [], []
        for match in MESSAGE_PATTERN.finditer(text):
            scheme, topic, words = SCHEME_BY_FIRST_WORD[match[1]], match[2], match[3].split()
            prefix = " ".join(match[0].split()[:7])
            sealed = bytes(WORDS.index(word) if word in WORDS else 0 for word in words)
            opened = [
                (i, share)
                for i, key in enumerate(keys)
                if (share := ShareCipher(key, topic.encode()).open_share(sealed))
            ]
            reported_topic = "" if scheme is Scheme.DURABLE else topic
            decoded += [DecodedMessage(share, i, reported_topic, prefix, scheme=scheme) for i, share in opened[:1]]
            if repair and not opened:
                failures.append(
                    DecodeFailure(prefix, FailureReason.WRONG_KEY if set(words) <= set(WORDS) else FailureReason.EDITED)
                )
        decoded_prefixes = {item.prefix for item in decoded}  # a damaged copy of a decoded message is skipped
        return ScanResult(tuple(decoded), tuple(item for item in failures if item.prefix not in decoded_prefixes))

    async def recover_secret(self, shares, *, progress=None):
        await self._simulate_work(progress)
        payload, invalid_shares = combine_shares(shares)
        return RecoveryResult(await unpack_secret(payload), invalid_shares)

    async def _simulate_work(self, progress):
        self.active_call_count += 1
        try:
            if progress:
                progress(0.5)
            await asyncio.sleep(0)
            await self.unblocked.wait()
        finally:
            self.active_call_count -= 1
        if progress:
            progress(1.0)


def _build_shadow(shares, bag, key, scheme):
    cipher = ShareCipher(key, bag.name.encode())
    sealed = [
        cipher.seal_share(share, secrets.randbelow(VARIANT_COUNT), get_sealed_size(share.set_id)) for share in shares
    ]
    messages = tuple(
        f"{FIRST_WORD_BY_SCHEME[scheme]} of {bag.name}, {' '.join(WORDS[byte] for byte in sealed_share)}."
        for sealed_share in sealed
    )
    return Shadow(shares[0].set_id, shares[0].index, bag.name, messages)
