"""If one of these fails, cards that people hold have stopped opening. Fix the code, never the vector."""

import re
from pathlib import Path

import pytest

from shadowpost.core.durable.code import IGNORED_STEMS
from shadowpost.core.durable.scanner import scan_durable
from shadowpost.core.keys import NO_KEY, Key
from shadowpost.core.packing import unpack_secret
from shadowpost.core.results import DecodedMessage
from shadowpost.core.sealing import ShareCipher
from shadowpost.core.share_groups import group_shares
from shadowpost.core.sharing import combine_shares
from tests.integration.durable.conftest import VECTORS
from tests.vectors.test_vectors import ERRORS

SPEC_TEXT = (Path(__file__).parents[3] / "docs/durable.md").read_text("utf-8")
KEYS = {words: Key.parse(words) if words else NO_KEY for words in {vector["key"] for vector in VECTORS}}
SPEC_NAMESPACE = {}
exec(re.search(r"```python\n(.*?)```", SPEC_TEXT, re.DOTALL)[1], SPEC_NAMESPACE)


def scan_with_library(text, key):
    return scan_durable(text, [key], repair=False).result.messages


def scan_with_spec_code(text, key):
    shares = map(ShareCipher(key, b"durable").open_share, SPEC_NAMESPACE["streams"](text, key.root))
    return [DecodedMessage(share, 0, "", "") for share in shares if share]


async def compute_result(decoded, vector):
    if not decoded:
        return {"error": "nothing opens"}
    if "share" in vector:
        (share,) = (item.share for item in decoded)
        return {"share": {**share.set_id._asdict(), "index": share.index, "part": share.part, "body": share.body.hex()}}
    try:
        return {"secret": (await unpack_secret(combine_shares(group_shares(decoded)[0].shares)[0])).hex()}
    except tuple(ERRORS) as error:
        return {"error": ERRORS[type(error)]}


@pytest.mark.parametrize("reader", [scan_with_library, scan_with_spec_code])
@pytest.mark.parametrize("vector", VECTORS, ids=lambda vector: vector["name"])
async def test_vector_decodes_to_its_expected_result(vector, reader):
    found = reader("\n".join(vector["texts"]), KEYS[vector["key"]])
    assert await compute_result(found, vector) == {
        name: vector[name] for name in ("share", "secret", "error") if name in vector
    }


def test_specification_lists_the_ignored_stems():
    assert (
        set(re.search(r"stems:\n\n```(.*?)```", SPEC_TEXT, re.DOTALL)[1].split())
        == set(SPEC_NAMESPACE["SILENT"])
        == IGNORED_STEMS
    )
