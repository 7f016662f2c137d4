"""Declares the commands and options. Each command imports its implementation lazily, so that --help is fast."""

from pathlib import Path
from typing import Annotated, Literal

import typer
from typer import Argument, Context, Option

from shadowpost.cli.options import ALLOW_EXTRA_ARGS, ConfigOption, TopicOption, require_bots_extra
from shadowpost.cli.setup import setup_app
from shadowpost.common.errors import InputError
from shadowpost.common.extras import require_extra

DEFAULT_K, DEFAULT_N = 2, 3

app = typer.Typer(
    help="Send a secret as n ordinary chat messages (shadows). Any k of them bring it back; fewer give nothing.",
    pretty_exceptions_enable=False,
    rich_markup_mode=None,  # Rich's help gives flags a type, and keeps a docstring's line breaks
    context_settings={"help_option_names": ["-h", "--help"]},
)
key_app = typer.Typer(help="Make a key, or export one with its custom topics.")
topics_app = typer.Typer(help="List the topics, add your own, or find the best for a channel.")
engine_app = typer.Typer(help="Serve the engine over HTTP, or check its devices.")
app.add_typer(setup_app)
app.add_typer(key_app, name="key")
app.add_typer(topics_app, name="topics")
app.add_typer(engine_app, name="engine")

KeyPath = Annotated[Path | None, Option("--key-file", metavar="FILE", help="A file that holds the key.")]
OutputPath = Annotated[
    Path | None, Option("--output", "-o", metavar="FILE", help="Write to this new, private file, which must not exist.")
]
AsJson = Annotated[bool, Option("--json", help="Print JSON.")]


@app.callback(invoke_without_command=True)
def _handle_root_options(
    context: Context, version: Annotated[bool, Option("--version", help="Print the version.")] = False
) -> None:
    if version:
        from importlib import metadata

        from shadowpost.cli.output import write_stdout

        write_stdout(f"shadowpost {metadata.version('shadowpost')}\n")
        raise typer.Exit
    _require_command(context)


@key_app.callback(invoke_without_command=True)
def _require_command(context: Context) -> None:
    if context.invoked_subcommand is None:
        typer.echo(context.get_help())
        raise typer.Exit(2)


@app.command(context_settings=ALLOW_EXTRA_ARGS)
def split(
    context: Context,
    file: Annotated[Path | None, Argument(metavar="FILE", help="A file that holds the secret.")] = None,
    k: Annotated[int | None, Option("-k", metavar="K", help="Shadows needed to recover. Default: 2.")] = None,
    n: Annotated[int | None, Option("-n", metavar="N", help="Shadows to write, up to 32. Default: 3.")] = None,
    topic: Annotated[
        list[str] | None, TopicOption(help="The shadows' topic. Repeat to use several. Default: random.")
    ] = None,
    key_file: KeyPath = None,
    no_key: Annotated[bool, Option("--no-key", help="Let anybody with k shadows read the secret.")] = False,
    as_json: AsJson = False,
    scheme: Annotated[
        Literal["compact", "gtss", "pd-hc", "pd-ac"] | None, Option(help="How the secret is encoded. Default: compact.")
    ] = None,
    durable: Annotated[bool, Option("--durable", help="Write long-term shadows that need no model or key.")] = False,
    cards: Annotated[Path | None, Option(metavar="DIR", help="With --durable: save a page for each holder.")] = None,
    title: Annotated[str, Option(metavar="TEXT", help="With --cards: a name to print on each.")] = "",
    goal: Annotated[
        Literal["fluency", "topic"] | None, Option(help="Write several wordings, and keep the best by this measure.")
    ] = None,
    pad_to: Annotated[
        int, Option(metavar="BYTES", show_default=False, help="Make all secrets up to this size look equally long.")
    ] = 0,
    post: Annotated[bool, Option("--post", help="Have this machine's bots post the shadows.")] = False,
    circle: Annotated[str | None, Option(metavar="NAME", help="With --post: who the secret is for.")] = None,
    yes: Annotated[bool, Option("--yes", "-y", help="With --post: do not ask before posting.")] = False,
    output_path: OutputPath = None,
    config: ConfigOption = None,
) -> None:
    """Write a secret as shadows, one message a line.

    The secret comes from FILE, standard input or a hidden prompt. With no key option, a new key is made and shown,
    unless the shadows are durable.
    """
    from shadowpost.cli.cards import CardWriter
    from shadowpost.cli.commands import split
    from shadowpost.core.schemes import Objective, Scheme
    from shadowpost.core.shares import MAX_SHADOWS

    if context.args:
        raise InputError("split takes one FILE at most.", split.SECRET_FILE_HINT)
    if post and (topic or key_file or no_key or as_json):
        raise InputError(
            "--post takes no --topic, --key-file, --no-key or --json.",
            "It uses the circle's key and each channel's topic, and prints a receipt.",
        )
    if post and output_path:
        raise InputError("--post takes no --output.", "It hands the shadows to the bots, and prints a receipt.")
    if not post and (circle or yes):
        raise InputError("--circle and --yes work only with --post.", "Add --post, or leave them out.")
    if durable and (post or scheme):
        raise InputError(
            "--durable takes no --post or --scheme.",
            "Durable shadows have their own scheme, and are handed to people instead of being posted.",
        )
    if (cards and not durable) or (title and not cards):
        raise InputError("--cards needs --durable, and --title needs --cards.", "Add --durable --cards DIR.")
    default_n = MAX_SHADOWS if post else DEFAULT_N
    options = split.SplitArguments(
        file,
        DEFAULT_K if k is None else k,
        default_n if n is None else n,
        Objective(goal) if goal else None,
        pad_to,
        Scheme.DURABLE if durable else Scheme(scheme) if scheme else None,
    )
    if post:
        with require_extra("bots", "--post"):
            from shadowpost.cli.commands import service

        service.run_post(options, k, n, circle, yes, config)
    else:
        card_writer = CardWriter(cards, title) if cards else None
        split.run_split(options, topic or (), key_file, no_key, as_json, config, card_writer, output_path)


@app.command()
def recover(
    files: Annotated[list[Path] | None, Argument(metavar="FILE", hidden=True)] = None,  # else --help shows its type
    key_file: KeyPath = None,
    no_key: Annotated[bool, Option("--no-key", help="Read keyless shadows, which anybody could have written.")] = False,
    pick: Annotated[int | None, Option(metavar="NUMBER", min=1, help="Which secret, if there are several.")] = None,
    output_path: OutputPath = None,
    config: ConfigOption = None,
) -> None:
    """Find shadows in any text and print their secret.

    Each FILE is text, a chat export or saved e-mail, in any order. With none, the text comes from standard input or
    pastes. Exits with 0 if recovered, 1 if not, and 2 for wrong input.
    """
    from shadowpost.cli.commands import recover

    recover.run_recover(files or (), key_file, no_key, pick, output_path, config)


@app.command()
@require_bots_extra
def serve(
    config: ConfigOption = None,
    verbose: Annotated[bool, Option("--verbose", "-v", help="Log in detail. Secrets are never logged.")] = False,
) -> None:
    """Run the Telegram and Discord bots."""
    from shadowpost.cli.commands import service

    service.run_serve(config, verbose)


@app.command()
@require_bots_extra
def demo(config: ConfigOption = None) -> None:
    """Send and recover a secret on simulated chat platforms."""
    from shadowpost.cli.commands import service

    service.run_sandbox_demo(config)


@key_app.command("new")
def create_key(
    file: Annotated[Path | None, Argument(metavar="FILE", help="A new key file. Default: print the key.")] = None,
) -> None:
    """Make a key, and save it in a new, private file."""
    from shadowpost.cli.commands import keys

    keys.run_key_new(file)


@key_app.command("export", context_settings=ALLOW_EXTRA_ARGS)
def export_key(
    context: Context,
    key_file: KeyPath = None,
    topic: Annotated[list[str] | None, TopicOption(help="Include only these custom topics.")] = None,
    output_path: OutputPath = None,
    config: ConfigOption = None,
) -> None:
    """Print a recipient's key file, with your custom topics.

    The key comes from --key-file, standard input or a hidden prompt.
    """
    from shadowpost.cli.commands import keys

    if context.args:
        raise InputError("key export takes no arguments.", "Use --key-file FILE, or leave it out to be asked.")
    keys.run_key_export(key_file, topic or (), output_path, config)


@topics_app.callback(invoke_without_command=True)
def list_topics(context: Context, as_json: AsJson = False, config: ConfigOption = None) -> None:
    context.obj, context.meta["json"] = config, as_json  # these options also apply to a subcommand
    if context.invoked_subcommand is None:
        from shadowpost.cli.commands import topics

        topics.list_topics(as_json, config)


@topics_app.command("add")
def add_topic(
    context: Context,
    name: Annotated[str, Argument(metavar="NAME", help="An existing custom name gets a new version.")],
    words: Annotated[Path, Option(metavar="FILE", help="Ten or more words of the topic.")],
    posts: Annotated[Path, Option(metavar="FILE", help="Two to five example posts, one a line.")],
    config: ConfigOption = None,
) -> None:
    """Make a custom topic from words and example posts."""
    from shadowpost.cli.commands import topics

    topics.add_topic(name, words, posts, config or context.obj)


@topics_app.command("match")
def match_topic(
    context: Context,
    file: Annotated[Path | None, Argument(metavar="FILE", help="Some of a channel's text, or its export.")] = None,
    as_json: AsJson = False,
    config: ConfigOption = None,
) -> None:
    """Name the best topic for a sample of a channel's text."""
    from shadowpost.cli.commands import topics

    topics.match_topic(file, as_json or context.meta["json"], config or context.obj)


@engine_app.callback(invoke_without_command=True)
def serve_engine(
    context: Context,
    host: Annotated[
        str | None, Option(metavar="ADDRESS", help="Default: loopback. Any other needs --tls-cert.")
    ] = None,
    port: Annotated[int | None, Option(metavar="NUMBER", help="Default: 8470.")] = None,
    device: Annotated[Literal["auto", "cpu", "cuda"] | None, Option(help="Default: auto.")] = None,
    token_file: Annotated[Path | None, Option(metavar="FILE", help="Holds the token that clients must send.")] = None,
    tls_cert: Annotated[Path | None, Option(metavar="FILE", help="The certificate chain, as PEM.")] = None,
    tls_key: Annotated[Path | None, Option(metavar="FILE", help="Its private key, as PEM.")] = None,
    processes: Annotated[
        int | None,
        Option(metavar="NUMBER", help="Engine processes on this machine. Default: one on a CPU, and several on a GPU."),
    ] = None,
    replicas: Annotated[int | None, Option(metavar="NUMBER", help="Serve from this many replicas on Ray.")] = None,
    ray_address: Annotated[str | None, Option(metavar="ADDRESS", help="The Ray cluster to use.")] = None,
    config: ConfigOption = None,
) -> None:
    if context.invoked_subcommand is None:
        from shadowpost.cli.commands import engines

        server_options = {
            "host": host,
            "port": port,
            "token_file": token_file,
            "tls_cert": tls_cert,
            "tls_key": tls_key,
        }
        engine_options = {"device": device, "processes": processes, "replicas": replicas, "ray_address": ray_address}
        engines.run_engine_server(config, server_options | engine_options)


@engine_app.command("check")
def check_engine() -> None:
    """Check that CPU and GPU results match, and time both. Needs no download."""
    from shadowpost.cli.commands import engines

    engines.run_engine_check()
