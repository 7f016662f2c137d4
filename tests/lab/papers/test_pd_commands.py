import random
import re

import pytest
from typer.testing import CliRunner

from lab.papers.__main__ import app
from lab.papers.pd import tables, trials


@pytest.fixture(scope="module")
def data_directory(tmp_path_factory):
    directory, rng = tmp_path_factory.mktemp("pd"), random.Random(0)
    words, weights = [f"w{i}" for i in range(60)], [1 / (i + 2) for i in range(60)]
    (directory / "human").mkdir()
    lines = (" ".join(rng.choices(words, weights, k=rng.randint(3, 5))) for _ in range(300))
    (directory / "human/reddit_goemotions.txt").write_text("\n".join(lines))
    (directory / "key").write_text("shared key")
    return directory


@pytest.fixture
def run_command(data_directory, monkeypatch):
    monkeypatch.setattr(tables, "POOL_SIZES", (2,))
    monkeypatch.setattr(tables, "HEADER", tables.HEADER[:4])

    def run_command(*arguments, corpus="Twitter", stdin=None):
        options = ["--data", data_directory, "--out", data_directory / "out", "--quick", "pd", "--corpus", corpus]
        return CliRunner().invoke(app, list(map(str, [*options, *arguments])), stdin, catch_exceptions=False)

    return run_command


@pytest.mark.parametrize(
    ("command", "row"),
    [
        ("train", r"Twitter \| reddit_goemotions \| \d+ \| 20 \|"),
        ("table2", r"PD-HC \| ΔMP \| \d+ ± \d+ \(19\)"),
        ("table3", r"plain \| KL \| 0\.\d\d ± 0\.\d\d \|"),
        ("table5", r"AC-Stega \| unique \| \d+ \(962\)"),
        ("table6", r"PD-AC \| LS-CNN \| [01]\.\d\d ± 0\.\d\d \(0\.82\)"),
        ("table7", r"RNN-Stega \| time \| \d+ ± \d+ \(502\)"),
        ("table8", r"(?s)Bins \| bpw \| 1\.00 ± 0\.00 \(1\.00\).*VAE-HC \| ΔMP \| \(83\)"),
        ("causes", r"PD-HC \| length \| \d"),
        ("claims", r"PD-AC against AC-Stega \| KL \| (1 \|  \|  |0 \| Twitter 2 \|  )\|"),
    ],
)
def test_command_prints_measured_and_published_values(run_command, command, row):
    assert re.search(row, run_command(command).stdout)


def test_figure5_command_writes_png(run_command, data_directory):
    assert run_command("figure5").exit_code == 0
    assert (data_directory / "out/quick/pd/figure5.png").read_bytes().startswith(b"\x89PNG")


def test_interrupted_run_resumes_to_same_texts_without_training(run_command, data_directory, monkeypatch):
    table = run_command("table3").stdout
    cache_directory = data_directory / "out/quick/pd/Twitter"
    cached_text = (cache_directory / "PD-AC-2.jsonl").read_text()
    (cache_directory / "PD-AC-2.jsonl").write_text(cached_text[:-9])
    (cache_directory / "40/PD-AC-2-kl.jsonl").unlink()
    monkeypatch.delattr(trials, "train_model")
    assert run_command("table3").stdout == table
    assert (cache_directory / "PD-AC-2.jsonl").read_text() == cached_text


def test_hide_and_extract_round_trip(run_command, data_directory):
    options = ["--key-file", data_directory / "key", "--method", "PD-AC"]
    text = run_command("hide", *options, stdin=b"\x00\xffpin 1234\n").stdout
    assert run_command("extract", *options, stdin=text).stdout_bytes == b"\x00\xffpin 1234\n"


def test_extract_rejects_unknown_words(run_command, data_directory):
    options = ["--key-file", data_directory / "key", "--method", "PD-AC"]
    result = run_command("extract", *options, stdin=b"other words entirely \xff")
    assert (result.exit_code, result.stdout) == (1, "")
    assert "not made of this model's words" in result.stderr


def test_missing_corpus_error_names_data_option(run_command):
    result = run_command("train", corpus="News")
    assert result.exit_code == 2
    assert "--data" in result.stderr
