"""Option types shared by the command declarations."""

from functools import partial
from pathlib import Path
from typing import Annotated

from typer import Option

from shadowpost.common.extras import require_extra

ConfigOption = Annotated[
    Path | None, Option("--config", metavar="FILE", help="The configuration, if not the default one.")
]

# Typer's error for an extra argument quotes it, and it may be part of a secret or a key.
ALLOW_EXTRA_ARGS = {"allow_extra_args": True}

# A decorator for the commands that import the chat libraries or the database driver.
require_bots_extra = require_extra("bots", "This command")


def _list_topic_names() -> list[str]:
    """Return the topic names for shell completion."""
    from shadowpost import bags
    from shadowpost.cli.commands.topics import get_topics_directory

    return [bag.name for bag in bags.BagLibrary(bags.load_custom_bags(get_topics_directory(None))).topics]


TopicOption = partial(Option, metavar="NAME", autocompletion=_list_topic_names)
