"""Serializes shares and set ids for the database."""

from collections.abc import Iterable

from shadowpost.core.shares import SetId, Share


def serialize_set_id(set_id: SetId) -> str:
    return " ".join(str(int(part)) for part in set_id)


def parse_set_id(text: str) -> SetId:
    number, k, dispersed, body_bytes, parts, height = map(int, text.split())
    return SetId(number, k, bool(dispersed), body_bytes, parts, height)


def serialize_shares(shares: Iterable[Share]) -> list[tuple[str, int, int, str]]:
    return [(serialize_set_id(share.set_id), share.index, share.part, share.body.hex()) for share in shares]


def deserialize_shares(records: Iterable[tuple[str, int, int, str]]) -> list[Share]:
    return [Share(parse_set_id(set_id), index, part, bytes.fromhex(body)) for set_id, index, part, body in records]
