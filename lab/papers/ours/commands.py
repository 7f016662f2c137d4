"""`python -m lab.papers ours`."""

import asyncio

import typer

from lab.papers.ours.comparison import compare_schemes, compare_small_pools
from lab.papers.ours.detection import compare_pools, compare_with_human, compare_with_plain
from lab.papers.ours.texts import SchemeExperiment
from shadowpost.engine.local_engine import LocalEngine

app = typer.Typer(no_args_is_help=True)


@app.callback()
def open_experiment(context: typer.Context) -> None:
    """The product's schemes, measured as the papers measure theirs."""
    engine = LocalEngine()
    context.call_on_close(lambda: asyncio.run(engine.close()))
    context.obj = SchemeExperiment(context.obj, engine)


@app.command()
def detection(context: typer.Context) -> None:
    """The detectors on FLC, to show that they learn, and on compact: both against the model's plain samples."""
    compare_with_plain(context.obj)


@app.command()
def human(context: typer.Context) -> None:
    """The detectors on compact against people's messages."""
    compare_with_human(context.obj)


@app.command()
def pools(context: typer.Context) -> None:
    """The detectors on PD-Stega's pool and on the greedy one."""
    compare_pools(context.obj)


@app.command()
def sizes(context: typer.Context) -> None:
    """Perplexity under PD-Stega's pool and the greedy one, when they are smaller than the product's."""
    compare_small_pools(context.obj)


@app.command()
def comparison(context: typer.Context) -> None:
    """Length, rate, fluency, diversity and time of every scheme, on the same captions."""
    compare_schemes(context.obj)
