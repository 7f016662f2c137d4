"""The paper's Tables 2 to 12 and Figure 5, with its figures beside ours."""

from collections.abc import Iterable, Mapping
from statistics import fmean

from matplotlib.figure import Figure

from lab.papers.detectors import Detector, evaluate_detector
from lab.papers.gtss.language import compute_perplexity
from lab.papers.gtss.scheme import GtssVariant
from lab.papers.gtss.topics import compute_relevance, identify_topics
from lab.papers.gtss.trials import BINS, FLC, PLAIN, GtssConfig, GtssExperiment, GtssShadow, GtssTrial
from lab.papers.study import Estimate, estimate_mean

# k, n, l, h and each shadow's topics. Only those of Table 6 are the paper's.
EXAMPLES = {
    2: (2, 2, 1, 3, "science technology"),
    3: (2, 3, 1, 3, "military politics religion"),
    4: (3, 3, 2, 3, "legal science technology"),
    5: (3, 4, 2, 3, "military religion space technology"),
    6: (2, 2, 1, 2, "military+space science+technology"),
}
# k, n and l; then each variant's perplexity and topic relevance.
ABLATIONS = {
    7: ((2, 3, 1), (31.04, 10.76, 36.86, 12.58, 15.72), ("", "", 9.74, 3.54, 14.25)),
    8: ((3, 4, 2), (34.36, 15.01, 42.33, 16.26, 19.08), ("", "", 7.92, 3.04, 8.64)),
}
EARLY_WORDS = 30  # before the steering has accumulated


def _build_series(method: str, k: int, stride: int, *perplexities: float) -> dict[GtssConfig, float]:
    return {GtssConfig(method, stride * i, k, k, max(k - 1, 1)): value for i, value in enumerate(perplexities, 1)}


RATES = {
    9: _build_series("BTP", 2, 2, 12.15, 23.75, 47.95, 102.14, 257.34)
    | _build_series("BTT", 2, 2, 15.14, 27.24, 84.26, 271.52, 1097.68)
    | _build_series("BTP", 4, 1, 12.77, 17.25, 25.88, 38.15, 62.09, 115.33, 161.09)
    | _build_series("BTT", 4, 1, 14.01, 18.61, 26.43, 43.37, 86.16, 170.69, 328.31)
    | _build_series("BTP", 6, 1, 13, 18.52, 27.81, 48.53, 82.57, 140.16)
    | _build_series("BTT", 6, 1, 13.33, 19.19, 29.15, 51.68, 101.79, 218.08),
    10: _build_series(BINS, 1, 1, 11.11, 29.47, 88.5, 166.5, 290.84),
    11: _build_series(FLC, 1, 1, 8.58, 14.99, 55.27, 49.62, 224.91),
}
ACCURACIES = {
    GtssConfig(BINS, 3): 52.70,
    GtssConfig(FLC, 3): 51.11,
    GtssConfig("BTP", 6, 2, 2, 1): 51.1,
    GtssConfig("BTP", 4, 4, 4, 3): 51.38,
    GtssConfig("BTP", 4, 6, 6, 5): 51.10,
    GtssConfig("BTT", 6, 2, 2, 1): 52.08,
    GtssConfig("BTT", 4, 4, 4, 3): 51.84,
    GtssConfig("BTT", 4, 6, 6, 5): 52.14,
}


def report_example(experiment: GtssExperiment, number: int) -> None:
    """Report one example table. All five are generated together, since a batch costs little more than one."""
    trials = {
        table: GtssTrial(
            GtssConfig(GtssVariant.BTT, h, k, n, width),
            table,
            topics=tuple(tuple(t.split("+")) for t in topics.split()),
        )
        for table, (k, n, width, h, topics) in EXAMPLES.items()
    }
    rows = [
        [", ".join(shadow.topics), f"{compute_perplexity(shadow.surprisals):.1f}", shadow.text.replace("|", r"\|")]
        for shadow in experiment.load_shadows(list(trials.values()))[trials[number]]
    ]
    experiment.study.write_report(f"gtss/table{number}", ["Topics", "Perplexity", "Shadow"], rows)


def report_ablation(experiment: GtssExperiment, number: int, captions: int) -> None:
    """Report one ablation table. Intervals are over captions, since one caption's shadows are correlated."""
    threshold, perplexities, relevances = ABLATIONS[number]
    trials = {v: [GtssTrial(GtssConfig(v, 3, *threshold), caption) for caption in range(captions)] for v in GtssVariant}
    generated, rows = experiment.load_shadows([trial for group in trials.values() for trial in group]), []
    for variant, paper_perplexity, paper_relevance in zip(GtssVariant, perplexities, relevances, strict=True):
        sets = [generated[trial] for trial in trials[variant]]
        whole = early = identified = ""
        if variant.is_steered:
            whole, early = (
                f"{_estimate_relevance(experiment, sets):.1f}",
                f"{_estimate_relevance(experiment, sets, EARLY_WORDS).value:.1f}",
            )
            matches = [list(identify_topics(s.text, experiment.bags)) == s.topics for group in sets for s in group]
            identified = f"{sum(matches)} of {len(matches)}"
        measured = estimate_mean([_estimate_perplexity(group).value for group in sets])
        rows.append([variant, captions, f"{measured:.1f}", paper_perplexity, whole, paper_relevance, early, identified])
    header = ["Variant", "Captions", "Perplexity", "Paper", "Topic relevance, %", "Paper"]
    header += [f"In the first {EARLY_WORDS} words", "Topic identified"]
    experiment.study.write_report(f"gtss/table{number}", header, rows)


def report_rates(experiment: GtssExperiment, number: int, texts: int, tokens: int) -> None:
    rows = [
        [
            _format_label(config),
            config.height,
            f"{config.rate:.2f}",
            len(group),
            f"{_estimate_perplexity(group):.1f}",
            RATES[number][config],
        ]
        for config, group in _sample_shadows(experiment, dict.fromkeys(RATES[number], texts), tokens).items()
    ]
    experiment.study.write_report(f"gtss/table{number}", ["Method", "h", "Rate", "Texts", "Perplexity", "Paper"], rows)


def report_detection(experiment: GtssExperiment, texts: int, baseline_texts: int, tokens: int) -> None:
    """Report cross-validated TS-CSW accuracy against plain samples of equal count and length."""
    counts = {config: texts if config.is_steered else baseline_texts for config in ACCURACIES}
    plain, rows = GtssConfig(PLAIN, 3), []
    samples = _sample_shadows(experiment, counts | {plain: max(texts, baseline_texts)}, tokens)
    for config, paper in ACCURACIES.items():
        # Prefixes are removed, because no method generated them.
        cover, stego = ([s.text.removeprefix(s.prefix) for s in samples[c][: counts[config]]] for c in (plain, config))
        score = evaluate_detector(Detector.TS_CSW, cover, stego, cross_validate=not experiment.study.is_quick)
        rest = [f"{100 * value:.0f}" for value in (score.precision, score.recall, score.f1)]
        rows.append([_format_label(config), len(stego), f"{score.estimate.scale_by(100):.0f}", paper, *rest])
    header = ["Method", "Texts a side", "Accuracy, %", "Paper", "Precision", "Recall", "F1"]
    experiment.study.write_report("gtss/table12", header, rows)


def plot_rates(experiment: GtssExperiment, texts: int, baseline_texts: int, tokens: int) -> None:
    paper = RATES[9] | RATES[10] | RATES[11]
    samples = _sample_shadows(
        experiment, {config: texts if config.is_steered else baseline_texts for config in paper}, tokens
    )
    plot = Figure((9, 3.8), layout="constrained")
    for variant, axes in zip((GtssVariant.BTP, GtssVariant.BTT), plot.subplots(1, 2, sharey=True), strict=True):
        for label in dict.fromkeys(_format_label(config) for config in paper if config.method in (variant, BINS, FLC)):
            configs = [config for config in paper if _format_label(config) == label]
            bits = [config.rate for config in configs]
            (measured,) = axes.plot(
                bits, [_estimate_perplexity(samples[config]).value for config in configs], "o-", ms=3, label=label
            )
            axes.plot(bits, [paper[config] for config in configs], ":", color=measured.get_color())
        axes.set(title=f"{variant} (dotted: the paper)", xlabel="Bits a token", ylabel="Perplexity", yscale="log")
        axes.label_outer()
        axes.legend()
    plot.savefig(experiment.study.get_result_path("gtss/figure5.png"), dpi=90)


def _sample_shadows(
    experiment: GtssExperiment, counts: Mapping[GtssConfig, int], tokens: int
) -> dict[GtssConfig, list[GtssShadow]]:
    """Return at least `counts[config]` shadows for each config."""
    trials = {
        config: [GtssTrial(config, i, tokens) for i in range(-(-count // config.n))] for config, count in counts.items()
    }
    generated = experiment.load_shadows([trial for group in trials.values() for trial in group])
    return {config: [shadow for trial in group for shadow in generated[trial]] for config, group in trials.items()}


def _estimate_perplexity(shadows: Iterable[GtssShadow]) -> Estimate:
    return estimate_mean([compute_perplexity(shadow.surprisals) for shadow in shadows])


def _estimate_relevance(
    experiment: GtssExperiment, sets: Iterable[list[GtssShadow]], words: int | None = None
) -> Estimate:
    """Return the mean topic relevance, in percent."""
    return estimate_mean(
        [fmean(100 * compute_relevance(s.text, experiment.bags[s.topics[0]], words) for s in group) for group in sets]
    )


def _format_label(config: GtssConfig) -> str:
    return f"{config.method} ({config.k},{config.n})" if config.n > 1 else config.method
