"""`python -m lab.papers gtss`."""

import random
import sys
from typing import Annotated

import typer

from lab.papers.gtss import tables
from lab.papers.gtss.modular import build_modular_matrix
from lab.papers.gtss.scheme import GtssScheme, GtssVariant
from lab.papers.gtss.shadows import GtssCodec
from lab.papers.gtss.topics import PREFIXES, TOPICS
from lab.papers.gtss.trials import GtssExperiment
from shadowpost.core.gtss.matrix import build_galois_matrix

app = typer.Typer(no_args_is_help=True)

KOption = Annotated[int, typer.Option("-k", help="Shadows needed.")]
NOption = Annotated[int, typer.Option("-n", max=32, help="Shadows written.")]
WidthOption = Annotated[int, typer.Option("-l", help="Secret values a token.")]
HeightOption = Annotated[int, typer.Option("-h", min=1, max=12, help="Bits a value.")]
GaloisOption = Annotated[bool, typer.Option("--galois", help="Share over GF(2^h), which allows any n up to 2^h.")]
PrefixesOption = Annotated[
    list[str] | None, typer.Option("--prefix", help="Opening words, in place of PPLM's. Repeatable.")
]
BlendOption = Annotated[int, typer.Option(min=1, max=len(TOPICS), help="Topics that the reader looks for in a shadow.")]
TopicsOption = Annotated[
    list[str] | None, typer.Option("--topic", help="One a shadow, such as space or space+military.")
]
TextsOption = Annotated[int | None, typer.Option(min=2, help="The fewest texts a row.")]
BaselineTextsOption = Annotated[int | None, typer.Option(min=10, help="Texts a row of Bins or FLC.")]
TokensOption = Annotated[int | None, typer.Option(min=0, max=500, help="Tokens a text, or 0 for a whole caption's.")]

# Each pair is (full size, --quick size).
CAPTIONS, TOKENS = (10, 2), (12, 2)
GTSS_TEXTS, BASELINE_TEXTS = (4, 2), (20, 10)
DETECTED_GTSS_TEXTS, DETECTED_BASELINE_TEXTS = (10, 10), (60, 10)


@app.callback()
def open_experiment(context: typer.Context, model: str = "openai-community/gpt2-medium") -> None:
    """GTSS as published. One shadow gives away part of the secret: keep nothing real in it."""
    context.obj = GtssExperiment(context.obj, model)


@app.command()
def split(
    context: typer.Context,
    k: KOption = 2,
    n: NOption = 3,
    width: WidthOption = 1,
    height: HeightOption = 3,
    variant: GtssVariant = GtssVariant.BTT,
    use_galois: GaloisOption = False,
    prefixes: PrefixesOption = None,
    blend: BlendOption = 1,
    topics: TopicsOption = None,
) -> None:
    """Write standard input as n lines."""
    scheme, rng = _build_scheme(k, n, width, height, use_galois), random.SystemRandom()
    random_topics = [rng.sample(TOPICS, blend if variant.is_steered else 0) for _ in range(n)]
    experiment, prefixes = context.obj, prefixes or rng.sample(PREFIXES, len(PREFIXES))
    shadows = GtssCodec(experiment.language_model, scheme, variant, experiment.bags, prefixes, blend)
    for line in shadows.split_secret(
        sys.stdin.buffer.read(), [spec.split("+") for spec in topics or []] or random_topics, rng
    ):
        typer.echo(line)


@app.command()
def recover(
    context: typer.Context,
    k: KOption = 2,
    n: NOption = 3,
    width: WidthOption = 1,
    height: HeightOption = 3,
    variant: GtssVariant = GtssVariant.BTT,
    use_galois: GaloisOption = False,
    prefixes: PrefixesOption = None,
    blend: BlendOption = 1,
) -> None:
    """Read k of the lines from standard input. The options are those of the split."""
    scheme, experiment = _build_scheme(k, n, width, height, use_galois), context.obj
    shadows = GtssCodec(experiment.language_model, scheme, variant, experiment.bags, prefixes or PREFIXES, blend)
    typer.echo(shadows.recover_secret(sys.stdin.buffer.read().decode(errors="replace").split("\n")), nl=False)


def report_example(context: typer.Context) -> None:
    """Shadows of "Secret message"."""
    tables.report_example(context.obj, _get_table_number(context))


def report_ablation(
    context: typer.Context, captions: Annotated[int | None, typer.Option(min=2, max=100)] = None
) -> None:
    """The five variants' perplexity and topic relevance."""
    tables.report_ablation(context.obj, _get_table_number(context), _resolve_size(context, captions, CAPTIONS))


def report_rates(context: typer.Context, texts: TextsOption = None, tokens: TokensOption = None) -> None:
    """Perplexity by embedding rate: GTSS (9), Bins (10) or FLC (11)."""
    texts = _resolve_size(context, texts, GTSS_TEXTS if _get_table_number(context) == 9 else BASELINE_TEXTS)
    tables.report_rates(context.obj, _get_table_number(context), texts, _resolve_size(context, tokens, TOKENS))


for numbers, command in (
    (tables.EXAMPLES, report_example),
    (tables.ABLATIONS, report_ablation),
    (tables.RATES, report_rates),
):
    for number in numbers:
        app.command(f"table{number}")(command)


@app.command()
def table12(
    context: typer.Context,
    texts: Annotated[int | None, typer.Option(min=10, help="Texts a row of GTSS.")] = None,
    baseline_texts: BaselineTextsOption = None,
    tokens: Annotated[int | None, typer.Option(min=1, max=500, help="Tokens a text.")] = None,
) -> None:
    """Detection by TS-CSW."""
    sizes = (
        _resolve_size(context, texts, DETECTED_GTSS_TEXTS),
        _resolve_size(context, baseline_texts, DETECTED_BASELINE_TEXTS),
    )
    tables.report_detection(context.obj, *sizes, _resolve_size(context, tokens, TOKENS))


@app.command()
def figure5(
    context: typer.Context,
    texts: TextsOption = None,
    baseline_texts: BaselineTextsOption = None,
    tokens: TokensOption = None,
) -> None:
    """Tables 9 to 11, plotted as gtss/figure5.png."""
    sizes = _resolve_size(context, texts, GTSS_TEXTS), _resolve_size(context, baseline_texts, BASELINE_TEXTS)
    tables.plot_rates(context.obj, *sizes, _resolve_size(context, tokens, TOKENS))


def _build_scheme(k: int, n: int, width: int, height: int, use_galois: bool) -> GtssScheme:
    """Return the scheme. The matrix is public, so its seed is fixed."""
    try:
        return GtssScheme(
            build_galois_matrix(k, n, height) if use_galois else build_modular_matrix(k, n, height, random.Random(0)),
            width,
        )
    except ValueError as error:
        raise typer.BadParameter(str(error)) from None


def _get_table_number(context: typer.Context) -> int:
    return int(str(context.info_name).removeprefix("table"))


def _resolve_size(context: typer.Context, requested: int | None, sizes: tuple[int, int]) -> int:
    experiment: GtssExperiment = context.obj
    return experiment.study.select_size(*sizes) if requested is None else requested
