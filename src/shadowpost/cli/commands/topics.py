"""`shadowpost topics`, `topics add` and `topics match`."""

import json
import os
from pathlib import Path
from textwrap import shorten

from shadowpost import bags
from shadowpost.cli import inputs
from shadowpost.cli.output import print_notice, write_stdout, write_table
from shadowpost.common.errors import InputError, RecoveryError
from shadowpost.config import paths

MAX_EXAMPLE_CHARS = 56
MAX_LISTED_WORDS = 6
MAX_LISTED_MATCHES = 3


def get_topics_directory(config_path: Path | None) -> Path:
    """Return the directory of custom topics, which is the same for every command and for the service."""
    # Loading the configuration imports pydantic, which is slow: skip it only where nothing can set the directory.
    if not paths.find_config_path(config_path) and f"{paths.ENV_PREFIX}TOPICS_FOLDER" not in map(str.upper, os.environ):
        return bags.get_custom_bag_directory()
    from shadowpost.config.loader import load_config

    return load_config(config_path, required=False).topics_folder


def report_damaged_bags(library: bags.BagLibrary) -> None:
    for bag in library.invalid_bags:
        print_notice(f"{bag.error_message} Continuing without it.", "yellow")


def _load_library(config_path: Path | None) -> bags.BagLibrary:
    library = bags.BagLibrary(bags.load_custom_bags(get_topics_directory(config_path)))
    report_damaged_bags(library)
    return library


def list_topics(as_json: bool, config_path: Path | None) -> None:
    library = _load_library(config_path)
    entries = [(bag, bag in library.custom_bags) for bag in library.topics]
    if as_json:
        rows = [
            {"name": bag.name, "version": bag.version, "custom": is_custom, "words": bag.words}
            for bag, is_custom in entries
        ]
        write_stdout(json.dumps(rows) + "\n")
        return
    write_table(
        ["Topic", "Kind", "An example post"],
        (
            [
                bag.name,
                "custom" if is_custom else "shipped",
                shorten(bag.posts[0], MAX_EXAMPLE_CHARS, placeholder="..."),
            ]
            for bag, is_custom in entries
        ),
    )


def add_topic(name: str, words: Path, posts: Path, config_path: Path | None) -> None:
    from shadowpost.bags.builder import MAX_INPUT_CHARS
    from shadowpost.common.formatting import format_count

    inputs.check_single_stdin("--words and --posts", words, posts)
    directory = get_topics_directory(config_path)
    max_bytes = 4 * MAX_INPUT_CHARS  # no character takes more than four bytes
    bag = bags.save_bag(
        bags.build_bag(name, inputs.read_plain_text(words, max_bytes), inputs.read_plain_text(posts, max_bytes)),
        directory,
    )
    contents = f"{format_count(len(bag.words), 'word')} and {format_count(len(bag.posts), 'example post')}"
    print_notice(f"Saved {bag.name}, version {bag.version}, with {contents}, in {directory}.")
    print_notice(
        f"Its shadows cannot be read without it. `shadowpost key export --topic {bag.name}` puts it in a key file."
    )


def match_topic(path: Path | None, as_json: bool, config_path: Path | None) -> None:
    from shadowpost.bags.library import MAX_SAMPLE_CHARS

    library = _load_library(config_path)
    if inputs.is_terminal_input(path):
        import asyncio

        sample = asyncio.run(_prompt_sample())
    else:
        sample = inputs.read_document(path)
    if not sample.strip():
        raise InputError("The sample is empty.", "Give a file with some of the channel's messages.")
    # An export ends with the latest messages, which best represent the channel.
    matches = library.match_topics(sample[-MAX_SAMPLE_CHARS:])
    if not matches:
        raise RecoveryError("No topic matches the sample.", "`shadowpost topics add` makes a topic of your own.")
    if as_json:
        rows = [{"name": m.bag.name, "score": round(m.score, 2), "words": m.words} for m in matches]
        write_stdout(json.dumps(rows) + "\n")
        return
    write_stdout(matches[0].bag.name + "\n")
    for rank, match in enumerate(matches[:MAX_LISTED_MATCHES], 1):
        print_notice(f"{rank}. {match.bag.name}: {', '.join(match.words[:MAX_LISTED_WORDS])}")


async def _prompt_sample() -> str:
    from shadowpost.cli.prompts import open_terminal

    with open_terminal() as terminal:
        entry = await terminal.read_input("Paste some of the channel's messages:\n", submit_on_paste=True)
    return entry.text if entry else ""
