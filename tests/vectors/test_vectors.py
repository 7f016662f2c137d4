"""A failure here means that existing shadows no longer decode. Fix the code, never the vector."""

import json
from pathlib import Path

import pytest

from shadowpost import bags
from shadowpost.common.errors import InconsistentSharesError, InvalidKeyError, TooFewSharesError, UnknownFormatError
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.results import DecodedMessage
from shadowpost.core.share_groups import group_shares
from shadowpost.core.suites import DEFAULT_SUITE
from shadowpost.engine.codecs.compact import create_cipher
from shadowpost.engine.codecs.gtss import GtssShareCipher

VECTORS = json.loads(Path(__file__).with_name("format1.json").read_text())
ERRORS = {
    InvalidKeyError: "bad key",
    TooFewSharesError: "too few shares",
    InconsistentSharesError: "shares disagree",
    UnknownFormatError: "unknown format",
}


async def compute_result(engine, vector):
    key = NO_KEY if vector["key"] is None else Key.parse(vector["key"])
    if "root" in vector:
        return {"root": key.root.hex()}
    if "sealed" in vector:
        bag = next(bag for bag in bags.load_shipped_bags() if (bag.name, bag.version) == (vector["bag"], 1))
        height = vector.get("height")
        cipher = GtssShareCipher(DEFAULT_SUITE, key, bag, height) if height else create_cipher(DEFAULT_SUITE, key, bag)
        decoded = [
            DecodedMessage(share, 0, "", "")
            for sealed_hex in vector["sealed"]
            if (share := cipher.open_share(bytes.fromhex(sealed_hex)))
        ]
    else:
        decoded = (await engine.scan_text("\n".join(vector["texts"]), [key], repair=False)).messages
    if not decoded:
        return {"error": "nothing opens"}
    if "share" in vector:
        (share,) = (item.share for item in decoded if item.scheme == vector.get("scheme", "compact"))
        return {"share": {**share.set_id._asdict(), "index": share.index, "part": share.part, "body": share.body.hex()}}
    return {"secret": (await engine.recover_secret(group_shares(decoded)[0].shares)).secret.hex()}


@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
async def test_golden_vector_gives_its_expected_result(real_engine, vector):
    try:
        actual = await compute_result(real_engine, vector)
    except tuple(ERRORS) as error:
        actual = {"error": ERRORS[type(error)]}
    assert actual == {name: vector[name] for name in ("root", "share", "secret", "error") if name in vector}


def test_shipped_bag_digests_match_the_golden_vectors():
    assert {bag.digest.hex() for bag in bags.load_shipped_bags()} == {
        v["bag_digest"] for v in VECTORS if "bag_digest" in v
    }
