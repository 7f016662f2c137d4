"""What a transcript cannot show: exact bytes, calls to the engine, and failures of the engine or the output."""

import json
import os
import re
from dataclasses import replace
from pathlib import Path
from unittest.mock import AsyncMock, patch

import pytest

from shadowpost import bags
from shadowpost.common.errors import BusyError, UnavailableError
from shadowpost.core.key_file import KeyFile
from shadowpost.core.keys import Key
from shadowpost.core.results import DecodeFailure, FailureReason, ScanResult
from shadowpost.core.schemes import Objective
from tests.support.custom_bag import POSTS, WORDS
from tests.unit.cli.conftest import run_on_files


@pytest.mark.parametrize("secret", [b"\n", b"pin\r\n", b"\xef\xbb\xbf\x1b[2J\0\xff", bytes(range(256)) * 16], ids=len)
def test_recover_returns_exact_bytes(shadowpost, run_split, secret):
    messages = "\n".join(reversed(run_split(secret)))
    assert shadowpost("recover", "--key-file", "key", stdin=messages) == (0, secret, "")


def run_on_pipe(arguments, stderr=None):
    """Split "pin" with standard output on a pipe, and standard error too unless it is given."""
    Path("secret").write_text("pin")
    reader, writer = os.pipe()
    with os.fdopen(reader, "rb") as pipe:
        exit_code = run_on_files([*arguments, "secret"], os.devnull, f"/dev/fd/{writer}", stderr or f"/dev/fd/{writer}")
        os.close(writer)
        return exit_code, pipe.read()


def test_split_rejects_new_key_on_same_pipe_as_shadows(engine):
    status, output = run_on_pipe(["split"])
    assert (status, b"Key:" in output, b"Talking" in output) == (2, False, False)


def test_split_json_includes_key_only_when_new(shadowpost, key_words, workdir):
    _, output = run_on_pipe(["split", "--json", "-n", "2", "--topic", "cooking"], "notes")
    document = json.loads(output)
    messages = [shadow["messages"] for shadow in document["shadows"]]
    assert document == {
        "key": document["key"],
        "shadows": [{"index": i + 1, "topic": "cooking", "messages": messages[i]} for i in range(2)],
    }
    assert document["key"] in (workdir / "notes").read_text()
    for option in (["--no-key"], ["--key-file", "key"]):
        assert json.loads(shadowpost("split", "--json", *option, stdin="pin").stdout)["key"] is None
    (workdir / "key").write_text(document["key"].upper(), encoding="utf-16")
    assert shadowpost("recover", "--key-file", "key", stdin=output).stdout == b"pin"


@pytest.mark.parametrize("options", [[], ["--json"], ["--no-key"], ["--key-file", "key"]], ids=" ".join)
def test_split_rejects_new_key_when_stderr_is_discarded(key_words, workdir, options):
    status, output = run_on_pipe(["split", *options], os.devnull)
    assert (status, bool(output)) == ((0, True) if options else (2, False))


def test_topics_json_lists_shipped_topics(shadowpost):
    listed = json.loads(shadowpost("topics", "--json").stdout)
    assert [topic["name"] for topic in listed] == sorted({bag.name for bag in bags.load_shipped_bags()})


def test_split_defaults_to_distinct_shipped_topics(run_split):
    bags.save_bag(bags.build_bag("bees", WORDS, POSTS))
    topics = {message.split()[2].rstrip(",") for message in run_split("pin", "-n", "32")}
    assert "bees" not in topics
    assert len(topics) == min(32, len(bags.BagLibrary().topics))


def test_split_passes_scheme_goal_and_padding_to_engine(engine, run_split):
    engine.split_secret = AsyncMock(wraps=engine.split_secret)
    run_split("pin", "--goal", "topic", "--pad-to", "24", "--scheme", "pd-ac")
    assert engine.split_secret.call_args.kwargs == {
        "scheme": "pd-ac",
        "goal": Objective.TOPIC,
        "pad_to": 24,
        "progress": None,
    }


def test_multipart_shadows_are_reported_with_message_counts(shadowpost, key_words):
    result = shadowpost("split", "--key-file", "key", stdin=bytes(range(200)))
    part_count = len(result.lines) // 3
    assert f"Each shadow is {part_count} messages" in result.stderr
    short = shadowpost("recover", "--key-file", "key", stdin="\n".join(result.lines[: part_count + 1]))
    assert short.exit_code == 1
    assert f"found 1 of 2 shadows ({part_count + 1} messages so far; each shadow has {part_count})" in short.stderr


def test_key_export_includes_all_topic_versions_and_no_previous_key(shadowpost, engine, workdir):
    versions = [bags.save_bag(bags.build_bag("bees", WORDS + extra, POSTS)) for extra in ("", " wax")]
    bags.save_bag(bags.build_bag("private", WORDS, POSTS))
    current = Key.generate()
    own_key_file = KeyFile(current, previous_keys=(Key.generate().words,)).dumps()
    exported = shadowpost("key", "export", "--topic", "bees", stdin=own_key_file)
    assert KeyFile.parse(exported.stdout.decode()) == KeyFile(current, bags=tuple(versions))
    assert "Left out 1 earlier key" in exported.stderr


@pytest.mark.parametrize("setting_source", ["option", "variable", "topics variable"])
def test_commands_use_configured_topics_directory(shadowpost, engine, key_words, workdir, monkeypatch, setting_source):
    (workdir / "service.toml").write_text('topics_folder = "kept"')
    (workdir / "words").write_text(WORDS)
    config = ["--config", "service.toml"]
    if setting_source == "variable":
        monkeypatch.setenv("SHADOWPOST_CONFIG", "service.toml")
        config = []
    elif setting_source == "topics variable":
        monkeypatch.setenv("SHADOWPOST_TOPICS_FOLDER", str(workdir / "kept"))
        config = []
    assert shadowpost("topics", "add", "bees", "--words", "words", "--posts", "-", *config, stdin=POSTS).exit_code == 0
    (saved,) = bags.load_custom_bags(workdir / "kept")
    assert bags.load_custom_bags() == ()

    assert "bees" in [topic["name"] for topic in json.loads(shadowpost("topics", "--json", *config).stdout)]
    assert shadowpost("topics", *config, "match", "words").lines == ["bees"]
    assert KeyFile.parse(shadowpost("key", "export", *config, stdin=key_words).stdout.decode()).bags == (saved,)
    shadows = shadowpost("split", "--topic", "bees", "--key-file", "key", *config, stdin="pin").stdout
    engine.scan_text = AsyncMock(wraps=engine.scan_text)
    assert shadowpost("recover", "--key-file", "key", *config, stdin=shadows).stdout == b"pin"
    assert list(engine.scan_text.call_args.args[2]) == [saved]


def test_recover_tries_every_key_and_custom_topic(shadowpost, engine, workdir):
    saved = bags.save_bag(bags.build_bag("bees", WORDS, POSTS))
    key_file = KeyFile(
        Key.generate(), previous_keys=(Key.generate().words,), bags=(bags.build_bag("wasps", WORDS, POSTS),)
    )
    (workdir / "key").write_text(key_file.dumps())
    engine.scan_text = AsyncMock(return_value=ScanResult())
    shadowpost("recover", "--key-file", "key", stdin="some text")
    _, keys, custom = engine.scan_text.call_args_list[0].args
    assert set(keys) == set(key_file.keys)
    assert set(custom) == {saved, *key_file.bags}


def test_damaged_topic_is_reported_and_fails_only_when_requested(shadowpost, run_split, key_words):
    bags.save_bag(bags.build_bag("bees", WORDS, POSTS))
    (bags.get_custom_bag_directory() / "wasps.1.toml").write_text("not a topic")
    recovered = shadowpost("recover", "--key-file", "key", stdin="\n".join(run_split("pin", "--topic", "bees")))
    assert recovered.stdout == b"pin"
    for result in (recovered, shadowpost("topics"), shadowpost("key", "export", stdin=key_words)):
        assert (result.exit_code, "wasps.1.toml" in result.stderr) == (0, True)
    for command in (["split"], ["key", "export"]):
        result = shadowpost(*command, "--topic", "wasps", stdin=key_words)
        assert (result.exit_code, result.stdout, "wasps.1.toml" in result.stderr) == (2, b"", True)


def patch_scan_result(engine, transform):
    original_scan = engine.scan_text

    async def patched_scan(*arguments, **options):
        result = await original_scan(*arguments, **options)
        return transform(result) if result.messages else result

    engine.scan_text = patched_scan


def forge_message(decoded):
    return replace(decoded, share=replace(decoded.share, body=bytes(len(decoded.share.body))), prefix="Trust me")


def test_recover_reports_repaired_unreadable_and_forged_shadows(shadowpost, engine, run_split):
    def damage_scan(scan):
        first, second, third = scan.messages
        cut = [DecodeFailure(f"Cut \x1b[2J{number}", FailureReason.CUT_OFF) for number in range(12)]
        preview = DecodeFailure(third.prefix, FailureReason.CUT_OFF)
        return ScanResult(
            (forge_message(first), replace(second, is_repaired=True, prefix="Teh end"), third), (preview, *cut)
        )

    patch_scan_result(engine, damage_scan)
    result = shadowpost("recover", "--key-file", "key", stdin="\n".join(run_split("pin")))
    assert result[:2] == (0, b"pin")
    assert result.stderr.splitlines() == [
        'Repaired "Teh end...".',
        *(f'Cannot read "Cut \\x1b[2J{n}...": it is cut off; copy the whole message.' for n in range(10)),
        "2 more cannot be read.",
        'Left out "Trust me...": it disagrees with the others; it may be forged.',
    ]


def test_recover_passes_known_forged_share_last(shadowpost, engine, run_split):
    patch_scan_result(engine, lambda scan: ScanResult((forge_message(scan.messages[0]), *scan.messages[1:])))
    engine.recover_secret = AsyncMock(wraps=engine.recover_secret)
    result = shadowpost("recover", "--key-file", "key", stdin="\n".join(run_split("pin", "-n", "4")))
    assert result == (0, b"pin", 'Left out "Trust me...": it disagrees with the others; it may be forged.\n')
    assert [share.index for share in engine.recover_secret.call_args.args[0]] == [2, 3, 4, 1]


def test_recover_fails_on_inconsistent_shadows(shadowpost, engine, run_split):
    patch_scan_result(engine, lambda scan: ScanResult((forge_message(scan.messages[0]), scan.messages[1])))
    result = shadowpost("recover", "--key-file", "key", stdin="\n".join(run_split("pin")))
    assert result[:2] == (1, b"")
    assert result.stderr.startswith("error: Found 2 of 2 shadows. These shadows do not give a secret")


@pytest.mark.parametrize(
    ("arguments", "stdin"),
    [
        (["split"], bytes(4097)),
        (["split", "-k", "1"], b"pin"),
        (["split", "-k", "0"], b"pin"),
        (["split", "-n", "33"], b"pin"),
        (["split", "--pad-to", "-1"], b"pin"),
        (["split", "--goal", "speed"], b"pin"),
        (["split", "--topic", "nothing"], b"pin"),
        (["recover"], b"a" * 16_000_001),
        (["recover", "--key-file", "/dev/zero"], b"text"),
    ],
    ids=lambda value: " ".join(value) if isinstance(value, list) else "",
)
def test_invalid_input_is_rejected_before_engine_starts(shadowpost, engine, arguments, stdin):
    assert shadowpost(*arguments, stdin=stdin)[:2] == (2, b"")
    engine.create_client.assert_not_called()


@pytest.mark.parametrize("error", [BusyError("Busy.", "Wait."), UnavailableError("Gone.", "Start it.")])
def test_recover_reports_engine_error_with_exit_status_3(shadowpost, engine, error):
    engine.scan_text, engine.close = AsyncMock(side_effect=error), AsyncMock()
    status, out, err = shadowpost("recover", stdin="some text")
    assert (status, out) == (3, b"")
    assert err.startswith(f"error: {error.message}\nhint: {error.hint}")
    engine.close.assert_awaited_once()


def test_unexpected_error_does_not_quote_secret(shadowpost, engine):
    engine.split_secret = AsyncMock(side_effect=ValueError("cannot pack hunter2"))
    result = shadowpost("split", stdin="hunter2")
    assert result.exit_code == 3
    assert result.stderr.startswith("error: Unexpected ValueError at ")
    assert "hunter2" not in result.stderr


def test_memory_error_is_reported_as_out_of_memory(shadowpost, engine):
    engine.split_secret = AsyncMock(side_effect=MemoryError)
    result = shadowpost("split", stdin="pin")
    assert (result.exit_code, result.stderr.splitlines()[0]) == (3, "error: Out of memory.")


needs_full_device = pytest.mark.skipif(not os.access("/dev/full", os.W_OK), reason="no /dev/full")


@needs_full_device
@pytest.mark.parametrize("options", [[], ["--json"]])
def test_split_prints_new_key_even_if_stdout_fails(engine, workdir, options):
    (workdir / "secret").write_text("pin")
    assert run_on_files(["split", *options], "secret", "/dev/full", "notes") == 3
    first, _, error, _ = (workdir / "notes").read_text().splitlines()
    assert first == f"Key: {Key.parse(first.removeprefix('Key:')).words}"
    assert error == "error: Cannot write to standard output: No space left on device."


@pytest.mark.parametrize("stderr", [None, pytest.param("/dev/full", marks=needs_full_device)])
def test_split_prints_no_shadow_if_new_key_cannot_be_printed(engine, workdir, stderr):
    (workdir / "secret").write_text("pin")
    assert run_on_files(["split"], "secret", "shadows", stderr) == 3
    assert (workdir / "shadows").read_text() == ""


def test_engine_options_override_configuration(shadowpost, workdir):
    (workdir / "own_key_file.toml").write_text(
        '[engine]\nport = 1234\ndevice = "cpu"\ntoken = "from the file, long enough"'
    )
    with patch("shadowpost.engine.server.serve.serve_engine") as serve:
        assert (
            shadowpost("engine", "--config", "own_key_file.toml", "--port", "0", "--token-file", "token").exit_code == 0
        )
    settings = serve.call_args.args[0]
    assert (settings.port, settings.device, settings.token, settings.token_file.name) == (0, "cpu", None, "token")


@pytest.mark.parametrize("command", ["split", "recover"])
def test_remote_engine_is_announced_before_input_is_read(shadowpost, engine, workdir, monkeypatch, command):
    (workdir / "own_key_file.toml").write_text('[engine]\nurl = "https://127.0.0.1:8470"')
    arguments = command, "--no-key", "--config", "own_key_file.toml"
    first, second, *_ = shadowpost(*arguments).stderr.splitlines()
    assert first.startswith("Using the engine at https://127.0.0.1:8470, which sees the secret")
    assert second.startswith("error: ")  # the input is empty
    monkeypatch.setenv("SHADOWPOST_ENGINE__URL", "")
    assert "Using the engine" not in shadowpost(*arguments, stdin="pin").stderr
    assert engine.create_client.call_args.args[0].url is None


def test_engine_url_variable_selects_remote_engine(engine, run_split, monkeypatch):
    monkeypatch.setenv("SHADOWPOST_ENGINE__URL", "https://127.0.0.1:8470")
    run_split("pin")
    assert engine.create_client.call_args.args[0].url == "https://127.0.0.1:8470"


@pytest.mark.parametrize("command", ["", "split", "recover", "key", "topics", "people", "model", "engine"])
def test_help_has_no_truncated_text_or_python_types(shadowpost, monkeypatch, command):
    monkeypatch.setenv("COLUMNS", "80")
    text = shadowpost(*command.split(), "--help").stdout.decode()
    assert "Usage: shadowpost" in text
    assert not re.search(r"<bool>|<list|\[default|[a-z]\.\.\.$|shown, *$", text, re.MULTILINE)


def test_topics_json_option_applies_to_subcommand(shadowpost):
    sample = "Bake the bread in the oven, with butter and flour."
    assert json.loads(shadowpost("topics", "--json", "match", stdin=sample).stdout)
