"""Maps each scheme to its module. The limits that need no model are in `core.schemes`."""

from collections.abc import Sequence
from functools import partial

from shadowpost.common.errors import InputError
from shadowpost.core import sharing
from shadowpost.core.keys import Key
from shadowpost.core.schemes import Scheme
from shadowpost.core.shares import SetId, Share
from shadowpost.engine.codecs import compact, durable, gtss, pd
from shadowpost.engine.codecs.base import Codec
from shadowpost.engine.codecs.coding import StreamCoding, WordCoding
from shadowpost.engine.model.sampling_policy import TopicPolicy

# Decoding tries them in this order. The first must have no transform: see `decode_tokens`.
CODINGS: dict[Scheme, StreamCoding | WordCoding] = {
    Scheme.COMPACT: StreamCoding(compact.create_codecs),
    Scheme.DURABLE: WordCoding(durable.count_bits, durable.open_encoder),
    Scheme.GTSS: StreamCoding(gtss.create_codecs, optimizer=gtss),
    Scheme.PD_HC: StreamCoding(partial(pd.create_codecs, Scheme.PD_HC)),
    Scheme.PD_AC: StreamCoding(partial(pd.create_codecs, Scheme.PD_AC)),
}


def split_for_scheme(scheme: Scheme, payload: bytes, k: int, n: int) -> list[list[Share]]:
    """Split `payload` within the limits of `scheme`, at the first height whose field has `n` elements."""
    height = next(height for height in scheme.spec.heights if not height or n <= 1 << height)
    return sharing.split_payload(payload, k, n, height=height, max_body_bytes=scheme.spec.max_body_bytes)


def validate_rewrite(scheme: Scheme, shares: Sequence[Share]) -> None:
    if len({(share.set_id, share.index) for share in shares}) != 1:
        raise InputError("The shares to rewrite must all be of one shadow.")
    sharing.validate_shares(shares)
    set_id, spec = shares[0].set_id, scheme.spec
    if set_id.height not in spec.heights or set_id.body_bytes > spec.max_body_bytes:
        raise InputError(f"These shares cannot be written as {scheme}.", "Use the scheme that they were found in.")


def get_encoding_codec(scheme: Scheme, set_id: SetId, key: Key, policy: TopicPolicy) -> Codec:
    if not isinstance(coding := CODINGS[scheme], StreamCoding):
        raise TypeError(f"scheme={scheme} has no `Codec`.")
    return coding.create_codecs(policy.suite, [key], policy.bag, set_id.height)[0]


def list_decoding_codecs(keys: Sequence[Key], policy: TopicPolicy) -> list[Codec]:
    return [
        codec
        for scheme, coding in CODINGS.items()
        if isinstance(coding, StreamCoding)
        for height in scheme.spec.heights
        for codec in coding.create_codecs(policy.suite, keys, policy.bag, height)
    ]
