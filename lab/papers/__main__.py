"""`python -m lab.papers`."""

from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import Annotated

import typer

from lab.papers.gtss.commands import app as gtss
from lab.papers.ours.commands import app as ours
from lab.papers.pd.commands import app as pd
from lab.papers.study import Study
from shadowpost.common.errors import ShadowpostError

app = typer.Typer(add_completion=False, pretty_exceptions_enable=False, no_args_is_help=True)
app.add_typer(gtss, name="gtss")
app.add_typer(pd, name="pd")
app.add_typer(ours, name="ours")


@app.callback()
def create_study(
    context: typer.Context,
    data: Annotated[Path, typer.Option(help="Holds gtss/ and human/.")] = Path("../shared/data"),
    out: Annotated[Path, typer.Option(help="Holds results. A run resumes from them.")] = Path("results"),
    quick: Annotated[bool, typer.Option("--quick", help="Tiny sizes, to try the commands.")] = False,
) -> None:
    """The papers' experiments, one command a table."""
    context.obj = Study(data, out, quick)
    context.with_resource(_report_errors())


@contextmanager
def _report_errors() -> Iterator[None]:
    try:
        yield
    except ShadowpostError as error:
        typer.echo(f"{error.message} {error.hint}".strip(), err=True)
        raise typer.Exit(1) from None


if __name__ == "__main__":
    app()
