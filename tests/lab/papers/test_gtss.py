import random
from itertools import combinations, product

import numpy as np
import pytest
import torch
from tokenizers import ByteLevelBPETokenizer
from transformers import DynamicCache, GPT2Config, GPT2LMHeadModel, PreTrainedTokenizerFast
from typer.testing import CliRunner

from lab.papers.__main__ import app
from lab.papers.gtss import pplm
from lab.papers.gtss.language import LanguageModel, Prediction, TextPrompt, compute_perplexity
from lab.papers.gtss.modular import build_modular_matrix
from lab.papers.gtss.scheme import GtssScheme, GtssVariant, decode_texts, get_leaf_tokens
from lab.papers.gtss.shadows import GtssCodec
from lab.papers.gtss.topics import PREFIXES, TOPICS, identify_topics
from lab.papers.gtss.trials import BINS, FLC, GtssConfig, GtssExperiment, GtssTrial
from lab.papers.study import Study
from shadowpost.common.errors import InputError, RecoveryError, TooLargeError
from shadowpost.core.gtss.matrix import build_galois_matrix

WORDS = {
    "legal": "court judge appeal", "military": "army tank fleet", "politics": "vote party senate",
    "religion": "faith altar psalm", "science": "atom cell theory", "space": "moon orbit comet",
    "technology": "chip modem server",
}  # fmt: skip
BAGS = {topic: WORDS[topic].split() for topic in TOPICS}
CAPTIONS = ["Cat", "Dogs", "Bus", "Cake", "Owl"] * 4


@pytest.fixture(scope="module")
def model_path(tmp_path_factory):
    """A random GPT-2, whose tokenizer can spell most texts in several ways."""
    if not torch.backends.mkldnn.is_available():
        pytest.skip("The GTSS experiments need a PyTorch with oneDNN.")
    directory, tokenizer = tmp_path_factory.mktemp("gpt2"), ByteLevelBPETokenizer()
    filler = (" " + "".join(letters) for letters in product("bdfgklmnprst", "aeiou", "bdfgklmnprst", "aeiou"))
    corpus = [*PREFIXES, *(f" {words}" for words in WORDS.values())] * 9 + [*filler]
    tokenizer.train_from_iterator(corpus, 2000, min_frequency=1, show_progress=False, special_tokens=["<|endoftext|>"])
    PreTrainedTokenizerFast(tokenizer_object=tokenizer._tokenizer).save_pretrained(directory)
    torch.manual_seed(0)
    sizes = {"vocab_size": tokenizer.get_vocab_size(), "n_positions": 128, "n_embd": 16, "n_layer": 2, "n_head": 2}
    GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0, initializer_range=0.3)).save_pretrained(
        directory
    )
    return str(directory)


@pytest.fixture(scope="module")
def language_model(model_path):
    return LanguageModel(model_path, BAGS)


@pytest.fixture(scope="module")
def study(tmp_path_factory):
    directory = tmp_path_factory.mktemp("study")
    (directory / "gtss").mkdir()
    for name, lines in (BAGS | {"coco_random_100": CAPTIONS}).items():
        (directory / "gtss" / f"{name}.txt").write_text("\n".join(lines))
    return Study(directory, directory / "results", is_quick=True)


@pytest.fixture
def run_command(model_path, study):
    options = [
        "--data",
        str(study.data_directory),
        "--out",
        str(study.output_directory),
        "--quick",
        "gtss",
        "--model",
        model_path,
    ]
    return lambda *words, text=None: CliRunner().invoke(app, [*options, *words], text)


def build_shadows(language_model, variant, k=2, n=3, width=1, height=3, prefixes=PREFIXES):
    return GtssCodec(
        language_model, GtssScheme(build_modular_matrix(k, n, height, random.Random(1)), width), variant, BAGS, prefixes
    )


def run_reference_pplm(model, prefix, continuation, bags):
    """Yield equations 6 and 7 for one text, on the library's own attention and cache."""

    def run_step(history, token):
        cache = DynamicCache()
        for layer, (keys, values) in enumerate(history):
            cache.update(keys, values, layer)
        logits = model(torch.tensor([[token]]), cache).logits
        return logits[0, -1].softmax(0), torch.stack(
            [torch.stack([cache_layer.keys, cache_layer.values]) for cache_layer in cache.layers]
        )

    model(torch.tensor([prefix]), cache := DynamicCache())
    history, text, norms = (
        torch.stack([torch.stack([cache_layer.keys, cache_layer.values]) for cache_layer in cache.layers]),
        [*prefix],
        0,
    )
    for token in continuation:
        text.append(token)
        unperturbed, delta = model(torch.tensor([text])).logits[0, -1].softmax(0), torch.zeros_like(history)
        for _ in range(3):
            probabilities, _ = run_step(history + delta.requires_grad_(), token)
            loss = 0.01 * (probabilities * (probabilities / unperturbed).log()).sum() - sum(
                probabilities[list(b)].sum().log() for b in bags
            )
            gradient = torch.autograd.grad(loss, delta)[0] * (torch.arange(len(text) - 1) < 5)[:, None]
            norms = gradient.flatten(1).norm(dim=1).clamp(min=norms)
            delta = delta.detach() - 0.03 * gradient / norms.view(-1, 1, 1, 1, 1, 1) ** 1.5
        probabilities, history = run_step(history + delta, token)
        fused = probabilities**0.95 * unperturbed**0.05
        yield unperturbed.log().numpy(), (fused / fused.sum()).log().numpy()


def test_pplm_batch_matches_unbatched_reference(model_path, language_model):
    network = GPT2LMHeadModel.from_pretrained(model_path).requires_grad_(False)
    bags, continuation_tokens = language_model.bags, [300, 310, 320, 330, 340, 350]
    prompts = [
        pplm.EncodedPrompt((0, 70, 300), (bags["space"], bags["legal"])),
        pplm.EncodedPrompt((0, 71, 72, 73, 74, 75, 76, 300), (bags["science"],)),
    ]
    rows = pplm.PplmBatch(language_model.gpt2, prompts, len(continuation_tokens))
    steps = [rows.append_tokens([token] * (2 if step < 4 else 1)) for step, token in enumerate(continuation_tokens)]
    for row, (start, count) in enumerate(zip(prompts, (6, 4), strict=True)):
        for step, expected in enumerate(
            run_reference_pplm(network, start.tokens[:-1], continuation_tokens[:count], start.bags)
        ):
            np.testing.assert_allclose([log_probs[row] for log_probs in steps[step]], expected, atol=1e-3)
        plain, steered = (np.exp(log_probs[row, list(start.bags[0])]).sum() for log_probs in steps[0])
        assert steered > plain
        assert np.abs(np.subtract(*expected)).max() > 0.02


def test_pplm_row_is_bit_identical_regardless_of_other_rows(language_model):
    own = pplm.EncodedPrompt((0, 70, 300), (language_model.bags["space"],))
    others = (
        pplm.EncodedPrompt((0, 300), (language_model.bags["legal"],)),
        pplm.EncodedPrompt((0, *range(70, 80)), own.bags * 2),
    )
    runs = [pplm.PplmBatch(language_model.gpt2, [other, own], 6) for other in others]
    for token in range(300, 306):
        first, second = (rows.append_tokens([token + i, token])[1][1] for i, rows in enumerate(runs))
        assert np.array_equal(first, second)


def test_pool_excludes_tokens_that_do_not_retokenize(language_model):
    (moon,), letters = language_model.encode(" moon"), language_model.encode(" moo")
    log_probs = np.full(len(language_model.pieces), -20, np.float32)
    log_probs[[0, *(language_model.encode(text)[0] for text in "\nn "), moon]] = -1, -2, -3, -4, -5
    assert get_leaf_tokens(language_model, Prediction(letters, log_probs, log_probs), 1)[0] == moon


@pytest.mark.parametrize("variant", GtssVariant)
def test_codec_recovers_secret_from_any_k_texts(language_model, variant):
    shadows = build_shadows(language_model, variant, 3, 4, 2, 4)
    topics = [["space", "military"], ["legal"], ["science"], ["legal"]] if variant.is_steered else [[]] * 4
    lines = shadows.split_secret(b"\0\x80\0", topics, random.Random(0))
    assert [shadows.recover_secret(reversed(some)) for some in combinations(lines, 3)] == [b"\0\x80\0"] * 4


@pytest.mark.parametrize("width, height", [(1, 1), (2, 3), (3, 7)])
def test_scheme_preserves_trailing_zero_bytes(width, height):
    scheme, rng = GtssScheme(build_modular_matrix(3, 3, height, random.Random(0)), width), random.Random(0)
    for secret in (bytes(size) for size in range(9)):
        shared = np.array([scheme.share_values(values, None, rng) for values in scheme.secret_to_values(secret)]).T
        assert scheme.combine_values(dict(enumerate(shared))) == secret


def test_identify_topics_returns_most_relevant_bags(language_model):
    assert identify_topics("The Army's tank, a comet and the moon: one vote.", BAGS, 2) == ("military", "space")


def test_codec_labels_topics_only_if_inference_would_fail(language_model):
    shadows = GtssCodec(
        language_model, GtssScheme(build_galois_matrix(2, 2, 4), 2), GtssVariant.BTT, BAGS, ["On the moon orbit"]
    )
    first, second = shadows.split_secret(b"", [["space"], ["legal"]], random.Random(0))
    assert first.startswith("1 On the moon") and second.startswith("2 [legal] On the moon")


def test_codec_rejects_invalid_shadows(language_model):
    shadows = build_shadows(language_model, GtssVariant.B)
    (a, b, _), (_, other, c) = (
        shadows.split_secret(secret, [[]] * 3, random.Random(secret)) for secret in (b"ab", b"cd")
    )
    for lines, cause in [
        ([a, a], "1 of the 2"),
        ([a, b, other], "Two different"),
        ([a, b, c], "disagree"),
        ([a, f"{b} moon"], "differ in length"),
        ([f"{a} moon moon", f"{b} moon moon"], "not in its pool"),
        ([a, b[2:]], "a number from 1 to 3"),
        ([a, "2 Hello"], "none of the prefixes"),
    ]:
        with pytest.raises((InputError, RecoveryError), match=cause):
            shadows.recover_secret(lines)


def test_codec_rejects_invalid_split_parameters(language_model):
    rng = random.Random(0)
    with pytest.raises(TooLargeError, match="tokens"):
        build_shadows(language_model, GtssVariant.B).split_secret(bytes(100), [[]] * 3, rng)
    with pytest.raises(TooLargeError, match="free bits"):
        build_shadows(language_model, GtssVariant.BP, 5, 5, 1, 5).split_secret(b"a", [[]] * 5, rng)
    with pytest.raises(InputError, match="cooking"):
        build_shadows(language_model, GtssVariant.BT).split_secret(b"a", [["cooking"]] * 3, rng)
    with pytest.raises(InputError, match="plain text"):
        build_shadows(language_model, GtssVariant.B, prefixes=["In\nbrief"]).split_secret(b"a", [[]] * 3, rng)
    with pytest.raises(InputError, match="begins another"):
        build_shadows(language_model, GtssVariant.B, prefixes=["In", "In brief"])


def test_one_published_gtss_shadow_leaks_low_bits(language_model):
    shadows = build_shadows(language_model, GtssVariant.B)
    lines = shadows.split_secret(b"1234", [[]] * 3, random.Random(0))
    row = (shadows.scheme.matrix.rows % 2).tolist().index([1, 0])
    shared = decode_texts(language_model, shadows.scheme, {row: (TextPrompt(PREFIXES[row]), lines[row][2:])})[row]
    assert [value % 2 for value in shared] == (shadows.scheme.secret_to_values(b"1234")[:, 0] % 2).tolist()


def test_split_and_recover_commands_round_trip(run_command):
    options = ["-k", "2", "-n", "5", "--galois", "--blend", "2"]
    lines = run_command("split", *options, text=b"\xff\n").stdout.splitlines()
    assert run_command("recover", *options, text=f"{lines[4]}\n\n{lines[1]}\n").stdout_bytes == b"\xff\n"
    failed = run_command("recover", *options, text=lines[0])
    assert failed.exit_code == 1 and "Found 1 of the 2" in failed.stderr
    assert "Each line is a number" in run_command("recover", *options, text=b"\xff\n").stderr


def test_split_command_rejects_impossible_modular_threshold(run_command):
    assert "k of k" in run_command("split", "-n", "5").stderr


def test_goal_programme_lowers_perplexity_and_results_are_cached(model_path, study):
    trials = [GtssTrial(GtssConfig(variant, 3, 2, 3, 1), 0, 30) for variant in ("B", "BP")]
    trials += [GtssTrial(GtssConfig(method, 3), 0, 5) for method in (BINS, FLC)]
    written = GtssExperiment(study, model_path).load_shadows(trials)
    random_perplexity, optimized_perplexity = (
        sum(compute_perplexity(shadow.surprisals) for shadow in written[trial]) for trial in trials[:2]
    )
    assert optimized_perplexity < random_perplexity
    assert [len(written[trial][0].surprisals) for trial in trials] == [30, 30, 5, 5]
    assert (cached_experiment := GtssExperiment(study, model_path)).load_shadows(
        trials
    ) == written and "language_model" not in vars(cached_experiment)


@pytest.mark.parametrize("number, rows", {2: 2, 3: 3, 4: 3, 5: 4, 6: 2, 7: 5, 8: 5, 9: 36, 10: 5, 11: 5, 12: 8}.items())
def test_table_command_writes_expected_row_count(run_command, study, number, rows):
    result = run_command(f"table{number}")
    assert result.exit_code == 0, result.exception
    assert len(study.get_result_path(f"gtss/table{number}.md").read_text().splitlines()) == rows + 2


def test_figure5_command_writes_png(run_command, study):
    assert run_command("figure5").exit_code == 0
    assert study.get_result_path("gtss/figure5.png").read_bytes().startswith(b"\x89PNG")
