"""`python -m lab.papers pd`."""

import random
import sys
from dataclasses import dataclass
from typing import Annotated

import typer

from lab.papers.pd import tables
from lab.papers.pd.codec import MAX_SECRET_BYTES
from lab.papers.pd.corpus import CorpusName
from lab.papers.pd.methods import StegoMethod
from lab.papers.pd.trials import TEXT_SENTENCES, Measure, PdExperiment
from lab.papers.study import Study

app = typer.Typer(no_args_is_help=True)

KeyFileOption = Annotated[
    typer.FileBinaryRead, typer.Option(help="Its bytes are the key, which picks PD-Stega's targets.")
]
PoolOption = Annotated[int, typer.Option(help="Words in a candidate pool.")]


@dataclass(frozen=True)
class CorpusSelection:
    study: Study
    corpora: list[PdExperiment]

    def report_comparison(self, name: str, *measures: Measure) -> None:
        tables.report_comparison(self.study, name, self.corpora, measures)


@app.callback()
def select_corpora(
    context: typer.Context,
    corpus: Annotated[
        list[CorpusName] | None, typer.Option(help="By default all. A command that needs one takes the first.")
    ] = None,
    sentences: Annotated[int, typer.Option(min=2 * TEXT_SENTENCES, help="Written for each cell.")] = 2000,
) -> None:
    """PD-Stega, on the paper's LSTM. Each command trains and writes whatever it still lacks."""
    study: Study = context.obj
    count = study.select_size(sentences, 2 * TEXT_SENTENCES)
    context.obj = CorpusSelection(study, [PdExperiment(study, name, count) for name in corpus or CorpusName])


@app.command()
def train(context: typer.Context) -> None:
    """Train the LSTMs, and describe their corpora as Table 1 does."""
    tables.report_table1(context.obj.study, context.obj.corpora)


@app.command()
def table2(context: typer.Context) -> None:
    """ΔMP: how far the mean perplexity is from that of normal sentences."""
    context.obj.report_comparison("table2", Measure.DELTA_MP)


@app.command()
def table3(context: typer.Context) -> None:
    """KL divergence of the words' frequencies."""
    context.obj.report_comparison("table3", Measure.KL)


@app.command()
def table5(context: typer.Context) -> None:
    """Self-BLEU and unique words. The paper has no Table 4."""
    context.obj.report_comparison("table5", Measure.BLEU2, Measure.BLEU3, Measure.UNIQUE)


@app.command()
def table6(context: typer.Context) -> None:
    """The detectors' accuracy against normal sentences."""
    context.obj.report_comparison("table6", *tables.DETECTION)


@app.command()
def table7(context: typer.Context) -> None:
    """Processor milliseconds for a sentence."""
    context.obj.report_comparison("table7", Measure.TIME)


@app.command()
def table8(context: typer.Context) -> None:
    """Bins, FLC, RNN-Stega and PD-HC on one corpus, with the paper's VAE row quoted."""
    tables.report_table8(context.obj.study, context.obj.corpora[0])


@app.command()
def figure5(context: typer.Context) -> None:
    """Plot KL divergence against bits a word, on one corpus."""
    typer.echo(tables.plot_figure5(context.obj.study, context.obj.corpora[0]))


@app.command()
def claims(context: typer.Context) -> None:
    """Where PD-HC and PD-AC beat their greedy counterparts, and where not."""
    tables.report_claims(context.obj.study, context.obj.corpora)


@app.command()
def causes(context: typer.Context) -> None:
    """What lies behind the tables: perplexity, length, bits a word with the prefix, and detection at equal lengths."""
    context.obj.report_comparison("causes", Measure.PERPLEXITY, Measure.LENGTH, Measure.RATE, Measure.MATCHED)


@app.command()
def hide(
    context: typer.Context, key_file: KeyFileOption, method: StegoMethod = StegoMethod.PD_HC, pool: PoolOption = 8
) -> None:
    """Write standard input as sentences. As in the paper, the secret is not encrypted."""
    secret = sys.stdin.buffer.read(MAX_SECRET_BYTES + 1)
    typer.echo(context.obj.corpora[0].codec.hide_secret(method, pool, key_file.read(), secret, random.SystemRandom()))


@app.command()
def extract(
    context: typer.Context, key_file: KeyFileOption, method: StegoMethod = StegoMethod.PD_HC, pool: PoolOption = 8
) -> None:
    """Read the secret back from the sentences on standard input."""
    text = sys.stdin.buffer.read().decode(errors="replace")
    typer.echo(context.obj.corpora[0].codec.extract_secret(method, pool, key_file.read(), text), nl=False)
