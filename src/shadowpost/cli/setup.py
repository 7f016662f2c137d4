"""Declares the operator's commands and options. As in `app`, each imports its implementation lazily."""

from functools import partial
from pathlib import Path
from typing import Annotated

import typer
from typer import Argument, Context, Option

from shadowpost.cli.options import ALLOW_EXTRA_ARGS, ConfigOption, require_bots_extra
from shadowpost.common.errors import InputError

setup_app = typer.Typer()
model_app = typer.Typer(help="Download the model, or copy it to an offline machine.")
people_app = typer.Typer(help="List who uses the bots, and change their access.")
setup_app.add_typer(model_app, name="model")
setup_app.add_typer(people_app, name="people")

TokenFiles = Annotated[
    list[Path] | None, Option(metavar="FILE", help="Holds a bot's token. Repeat to add more carrier bots.")
]
AccountArgument = Annotated[str, Argument(metavar="ACCOUNT", help="As the list shows it, such as telegram:12345.")]
PassphraseOption = partial(Option, metavar="FILE")


@setup_app.command(context_settings=ALLOW_EXTRA_ARGS)
@require_bots_extra
def init(
    context: Context,
    telegram_token_file: TokenFiles = None,
    discord_token_file: TokenFiles = None,
    config: Annotated[
        Path | None, Option("--config", metavar="FILE", help="Write the configuration here, and all data beside it.")
    ] = None,
) -> None:
    """Set up the bots.

    It checks their tokens, and writes the configuration and the master key. It asks for the tokens, unless they come
    from files. It never overwrites a file.
    """
    from shadowpost.cli.commands import init
    from shadowpost.config.identities import Platform

    if context.args:
        raise InputError("init takes no arguments.", init.TOKEN_FILE_HINT)
    init.run_init({Platform.TELEGRAM: telegram_token_file or (), Platform.DISCORD: discord_token_file or ()}, config)


@setup_app.command()
@require_bots_extra
def doctor(
    live: Annotated[
        bool, Option("--live", help="Also post, read back and delete a test shadow on each route.")
    ] = False,
    config: ConfigOption = None,
) -> None:
    """Check the installation, and say how to fix each fault.

    It can run while the service is running. Exits with 1 if it finds a fault.
    """
    from shadowpost.cli.commands.doctor import run_doctor

    raise typer.Exit(0 if run_doctor(live, config) else 1)


@setup_app.command()
@require_bots_extra
def health(
    alive: Annotated[bool, Option("--alive", help="Fail only if a restart may help: not for an outage.")] = False,
    config: ConfigOption = None,
) -> None:
    """Tell whether the running service is healthy.

    Exits with 0 if the bots are running and reach their platforms and the engine, and with 1 if not.
    """
    from shadowpost.cli.commands.health import run_health_check

    raise typer.Exit(0 if run_health_check(alive, config) else 1)


@setup_app.command(context_settings=ALLOW_EXTRA_ARGS)
@require_bots_extra
def backup(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="A new file, or - for standard output.")],
    passphrase_file: Annotated[
        Path | None, PassphraseOption(help="Holds the passphrase; with -, it is asked for. Default: generate one.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Save the installation under a passphrase.

    The backup holds the database, master key, configuration and custom topics. The service can keep running.
    """
    from shadowpost.cli.commands import backup

    if context.args:
        raise InputError("backup takes one FILE.", backup.PASSPHRASE_FILE_HINT)
    backup.run_backup(file, passphrase_file, config)


@setup_app.command(context_settings=ALLOW_EXTRA_ARGS)
@require_bots_extra
def restore(
    context: Context,
    file: Annotated[Path, Argument(metavar="FILE", help="The backup, or - for standard input.")],
    passphrase_file: Annotated[Path | None, PassphraseOption(help="Holds the passphrase. Default: ask.")] = None,
    config: ConfigOption = None,
) -> None:
    """Restore a backup, without overwriting any file.

    With a --config that does not exist yet, everything goes into that file's directory.
    """
    from shadowpost.cli.commands import backup

    if context.args:
        raise InputError("restore takes one FILE.", backup.PASSPHRASE_FILE_HINT)
    backup.run_restore(file, passphrase_file, config)


@setup_app.command()
@require_bots_extra
def rekey(config: ConfigOption = None) -> None:
    """Replace the master key, and give the circles new keys.

    Stop the service first. If this is interrupted, run it again.
    """
    from shadowpost.cli.commands import rekey

    rekey.run_rekey(config)


@people_app.callback(invoke_without_command=True)
@require_bots_extra
def list_people(context: Context, config: ConfigOption = None) -> None:
    context.obj = config  # this option also applies to a subcommand
    if context.invoked_subcommand is None:
        from shadowpost.cli.commands import people

        people.list_people(config)


@people_app.command("block")
@require_bots_extra
def block_person(context: Context, account: AccountArgument, config: ConfigOption = None) -> None:
    """Stop serving somebody.

    They get nothing from the circles that they share until they are unblocked.
    """
    from shadowpost.cli.commands import people

    people.block_person(account, config or context.obj)


@people_app.command("unblock")
@require_bots_extra
def unblock_person(context: Context, account: AccountArgument, config: ConfigOption = None) -> None:
    """Serve somebody again, in their former circles."""
    from shadowpost.cli.commands import people

    people.unblock_person(account, config or context.obj)


@people_app.command("forget")
@require_bots_extra
def forget_person(context: Context, account: AccountArgument, config: ConfigOption = None) -> None:
    """Erase everything about a blocked person permanently."""
    from shadowpost.cli.commands import people

    people.forget_person(account, config or context.obj)


@people_app.command("promote")
@require_bots_extra
def promote_person(context: Context, account: AccountArgument, config: ConfigOption = None) -> None:
    """Make a guest a full member.

    They can then send, invite, and make circles, vaults and routes.
    """
    from shadowpost.cli.commands import people

    people.promote_person(account, config or context.obj)


@people_app.command("demote")
@require_bots_extra
def demote_person(context: Context, account: AccountArgument, config: ConfigOption = None) -> None:
    """Make somebody a receive-only guest."""
    from shadowpost.cli.commands import people

    people.demote_person(account, config or context.obj)


@model_app.command("fetch")
def fetch_model(
    to: Annotated[Path | None, Option(metavar="DIR", help="Copy it there, to take to another machine.")] = None,
    source: Annotated[
        Path | None, Option("--from", metavar="DIR", help="Load it from a directory that --to wrote, offline.")
    ] = None,
    config: ConfigOption = None,
) -> None:
    """Download, check and prepare the model ahead of its first use."""
    from shadowpost.cli.commands import model

    model.run_model_fetch(source, to, config)
