"""`shadowpost` with the real engine, as it is installed without any extra."""

import errno
import random
import re
import subprocess
import sys
import textwrap
from unittest.mock import patch

import pytest

from lab.corruptions import apply_edits
from shadowpost.cli import cards
from shadowpost.client.cards import render_card
from shadowpost.common.errors import ShadowpostError, UnavailableError
from shadowpost.core.keys import Key
from shadowpost.core.results import Shadow
from shadowpost.core.shares import SetId, Share
from shadowpost.engine.local_engine import LocalEngine
from tests.integration.durable.spelling import encode_share
from tests.unit.cli import test_terminal
from tests.unit.cli.conftest import engine, shadowpost, workdir  # noqa: F401
from tests.unit.cli.test_terminal import environment, spawn  # noqa: F401

NO_MODEL_SCRIPT = """
import sys
sys.modules.update(dict.fromkeys("torch numba llvmlite tokenizers huggingface_hub safetensors filelock".split()))
sys.modules.update(dict.fromkeys("discord telegram aiosqlite".split()))
sys.addaudithook(lambda event, _: event in ("socket.connect", "socket.getaddrinfo") and sys.exit("Network!"))
from shadowpost.cli import main
main()
"""
COMMAND = [sys.executable, "-c", NO_MODEL_SCRIPT]


def retype_texts(texts):
    rng = random.Random(5)
    return [textwrap.fill(apply_edits(re.sub("[^a-z ]", "", text.lower()), 1, rng, targeted=True)) for text in texts]


def test_recover_repairs_three_retyped_shadows_without_extras(model_shadows, tmp_path):
    texts, secret = model_shadows
    for name, text in zip("abc", retype_texts(texts), strict=True):
        (tmp_path / name).write_text(text)
    process = subprocess.run([*COMMAND, "recover", "--no-key", *"abc"], stdin=subprocess.DEVNULL, capture_output=True)
    assert (process.returncode, process.stdout) == (0, secret)
    assert b"Repaired" in process.stderr


def test_recover_without_the_model_suggests_the_extra_and_the_key():
    process = subprocess.run([*COMMAND, "recover"], input="Nothing here.", capture_output=True, text=True)
    assert process.returncode == 3
    assert ".[engine]" in process.stderr
    assert "--key-file" in process.stderr


def test_card_without_its_key_is_not_reported_as_edited(shadowpost, engine, workdir, key):  # noqa: F811
    words = encode_share(Share(SetId(7, 2, False, 16, 1), 1, 0, bytes(16)), random.Random(1), key).split()
    page = render_card([" ".join([*words[:40], "zzzz", *words[40:]])], index=1, k=2, n=3, has_key=True)
    (workdir / "right").write_text(key.words)
    (workdir / "wrong").write_text(Key.generate().words)
    no_model = patch("shadowpost.engine.runtime.ModelRuntime", side_effect=UnavailableError("No model."))
    with no_model, patch.object(engine, "scan_text", wraps=LocalEngine().scan_text) as scan_spy:
        assert "needs a key, pass it" in shadowpost("recover", "--no-key", stdin=page).stderr
        assert "check that this is the right one" in shadowpost("recover", "--key-file", "wrong", stdin=page).stderr
        assert "found 1 of 2" in shadowpost("recover", "--key-file", "right", stdin=page).stderr
    assert [call.kwargs["repair"] for call in scan_spy.call_args_list] == [False, False, False, True, False]


def test_shadow_can_be_typed_a_line_at_a_time(model_shadows, spawn):  # noqa: F811
    texts, secret = model_shadows
    with patch.object(test_terminal, "COMMAND", COMMAND):
        session = spawn("recover", "--no-key", stdout=subprocess.PIPE)
    for line in textwrap.wrap(retype_texts(texts)[0], 250, initial_indent=" " * 200):
        session.answer_prompt("> ", line.strip() + "\r")
    session.expect("Have 1 of 3")
    session.answer_prompt("> ", "\n".join(texts[1:]) + "\r")
    assert session.wait_for_exit() == (0, secret)


def test_no_card_is_kept_if_one_cannot_be_written(tmp_path):
    shadows = [Shadow(SetId(1, 2, False, 16, 1), index, "pets", ("Hello.",)) for index in (1, 2)]
    create_file = cards.create_private_file

    def fail_on_second_card(path, data):
        if "card-2" in path.name:
            raise OSError(errno.ENOSPC, "No space left on device")
        return create_file(path, data)

    with (
        patch.object(cards, "create_private_file", fail_on_second_card),
        pytest.raises(ShadowpostError, match="No space"),
    ):
        cards.CardWriter(tmp_path / "cards", "").save_cards(shadows, keyed=False)
    assert list((tmp_path / "cards").iterdir()) == []
