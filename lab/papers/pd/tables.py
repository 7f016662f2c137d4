"""The paper's tables and its Figure 5. A cell is our figure, its 95% interval, and in brackets the paper's."""

import tomllib
from collections.abc import Iterator, Sequence
from functools import cache
from itertools import product
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from lab.papers.measures import compute_kl_divergence
from lab.papers.pd.corpus import SUBSTITUTE_CORPORA, CorpusName
from lab.papers.pd.methods import StegoMethod
from lab.papers.pd.trials import Measure, PdExperiment, PoolConfig
from lab.papers.study import Study, estimate_mean

POOL_SIZES = (2, 4, 8, 16)
GREEDY_BASELINES = {StegoMethod.PD_HC: StegoMethod.RNN_STEGA, StegoMethod.PD_AC: StegoMethod.AC_STEGA}
COMPARED = [method for ours, greedy in GREEDY_BASELINES.items() for method in (greedy, ours)]
DETECTION = [Measure.TS_BIRNN, Measure.LS_CNN]
SECURITY = [Measure.DELTA_MP, Measure.KL, *DETECTION]
HEADER = ["Corpus", "Method", "Measure", *(f"Pool of {size}" for size in POOL_SIZES)]
FORMATS = {
    Measure.LENGTH: ".1f",
    Measure.PERPLEXITY: ".0f",
    Measure.DELTA_MP: ".0f",
    Measure.BLEU2: ".3f",
    Measure.BLEU3: ".3f",
    Measure.UNIQUE: ".0f",
    Measure.TIME: ".0f",
}
UNITS = {Measure.TIME: 1000}  # milliseconds

TableRow = list[object]


def report_table1(study: Study, corpora: Sequence[PdExperiment]) -> None:
    def build_row(experiment: PdExperiment) -> TableRow:
        corpus = experiment.corpus
        sizes = len(corpus.training), len(corpus.normal), len(corpus.words)
        length, perplexity = estimate_mean(list(map(len, corpus.normal))), estimate_mean(experiment.normal_perplexities)
        noise = compute_kl_divergence(corpus.training[: experiment.sentence_count], corpus.normal)
        return [
            experiment.name,
            SUBSTITUTE_CORPORA[experiment.name],
            *sizes,
            f"{length:.1f}",
            f"{perplexity:.0f}",
            f"{noise:.2f}",
        ]

    header = ["Corpus", "Stand-in", "Trained on", "Normal", "Words", "Length", "Mean perplexity", "KL of human text"]
    study.write_report("pd/table1", header, list(map(build_row, corpora)))


def report_comparison(study: Study, name: str, corpora: Sequence[PdExperiment], measures: Sequence[Measure]) -> None:
    rows = [_format_row(*cell) for cell in product(corpora, [None, *COMPARED], measures)]
    study.write_report(f"pd/{name}", HEADER, rows)


def report_table8(study: Study, experiment: PdExperiment) -> None:
    measures = [Measure.BPW, *SECURITY]
    methods = [StegoMethod.BINS, StegoMethod.FLC, StegoMethod.RNN_STEGA, StegoMethod.PD_HC]
    rows = [_format_row(experiment, *cell) for cell in [*product([None], SECURITY), *product(methods, measures)]]
    rows += [
        [experiment.name, "VAE-HC", measure, *_format_published(experiment.name, "VAE-HC", measure)]
        for measure in measures
    ]
    study.write_report("pd/table8", HEADER, rows)


def report_claims(study: Study, corpora: Sequence[PdExperiment]) -> None:
    def build_row(method: StegoMethod, measure: Measure) -> TableRow:
        lower_count, overlapping, not_lower = 0, [], []
        for experiment, size in product(corpora, POOL_SIZES):
            ours, greedy = (
                experiment.load_measure(PoolConfig(each, size), measure) for each in (method, GREEDY_BASELINES[method])
            )
            if ours.value >= greedy.value:
                spec = FORMATS.get(measure, ".3f")
                not_lower.append(f"{experiment.name} {size}: {ours:{spec}} against {greedy:{spec}}")
            elif ours.value + ours.margin >= greedy.value - greedy.margin:
                overlapping.append(f"{experiment.name} {size}")
            else:
                lower_count += 1
        return [
            f"{method} against {GREEDY_BASELINES[method]}",
            measure,
            lower_count,
            ", ".join(overlapping),
            "; ".join(not_lower),
        ]

    header = ["Claim", "Measure", "Cells clearly lower", "Lower, but intervals overlap", "Not lower"]
    study.write_report("pd/claims", header, [build_row(*cell) for cell in product(GREEDY_BASELINES, SECURITY)])


def plot_figure5(study: Study, experiment: PdExperiment) -> Path:
    figure = Figure(figsize=(7, 3.6), layout="constrained")
    axes = figure.subplots()
    for method, marker in zip(COMPARED, "osxx", strict=True):
        rates = [experiment.load_measure(PoolConfig(method, size), Measure.BPW).value for size in POOL_SIZES]
        values, margins = zip(
            *(experiment.load_measure(PoolConfig(method, size), Measure.KL) for size in POOL_SIZES), strict=True
        )
        colour = axes.errorbar(rates, values, margins, marker=marker, label=method).lines[0].get_color()
        if Measure.BPW in (paper := _load_published()[experiment.name][method]):
            axes.plot(paper[Measure.BPW], paper[Measure.KL], ":", color=colour, label=f"{method}, the paper's")
    axes.axhline(
        experiment.load_measure(PoolConfig(), Measure.KL).value, color="grey", linestyle="--", label="plain samples"
    )
    axes.set(xlabel="Bits a word", ylabel="KL divergence, nats", title=f"{experiment.name}: pools of 2, 4, 8 and 16")
    axes.set_ylim(bottom=0)
    figure.legend(loc="outside right center", fontsize="small")
    figure.savefig(path := study.get_result_path("pd/figure5.png"), dpi=110)
    return path


def _format_row(experiment: PdExperiment, method: StegoMethod | None, measure: Measure) -> TableRow:
    """Return one table row. Plain samples have no pool, so their single value goes in the first column."""
    if not method:
        return [
            experiment.name,
            "plain",
            measure,
            _format_estimate(experiment, PoolConfig(), measure),
            *[""] * (len(POOL_SIZES) - 1),
        ]
    ours = [_format_estimate(experiment, PoolConfig(method, size), measure) for size in POOL_SIZES]
    both = zip(ours, _format_published(experiment.name, method, measure), strict=True)
    return [experiment.name, method, measure, *(" ".join(pair).strip() for pair in both)]


def _format_estimate(experiment: PdExperiment, cell: PoolConfig, measure: Measure) -> str:
    value, margin = (_format_number(part, measure) for part in experiment.load_measure(cell, measure))
    return value if measure is Measure.UNIQUE else f"{value} ± {margin}"


def _format_published(name: CorpusName, method: str, measure: Measure) -> Iterator[str]:
    values = _load_published()[name].get(method, {}).get(measure)
    return (f"({_format_number(values[i], measure)})" if values else "" for i in range(len(POOL_SIZES)))


def _format_number(value: float, measure: Measure) -> str:
    return format(value * UNITS.get(measure, 1), FORMATS.get(measure, ".2f"))


@cache
def _load_published() -> dict[str, Any]:
    return tomllib.loads(Path(__file__).with_name("published.toml").read_text("utf-8"))
