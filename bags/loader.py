"""Bags on disk, as NAME.VERSION.toml: the shipped ones in the package, custom ones in the user's data directory."""

import re
import tomllib
from collections.abc import Iterable
from dataclasses import replace
from functools import cache
from pathlib import Path
from weakref import WeakValueDictionary

from shadowpost.bags.bag import NAME_PATTERN, Bag, BagError, InvalidBag
from shadowpost.common.files import create_private_file

FORMAT_VERSION = 1
_FILE_NAME = re.compile(rf"({NAME_PATTERN.pattern})\.([0-9]+)\.toml")
_HEADER_COMMENT = "# Shadows depend on every word here. Do not edit: `shadowpost topics add` makes a new version.\n"

# The bots look for new topics before every read. A file's text is parsed once, and kept only while its bag is in use.
_parse_cache: WeakValueDictionary[str, Bag] = WeakValueDictionary()


@cache
def load_shipped_bags() -> tuple[Bag, ...]:
    """Return every version of every shipped bag, by name and then version."""
    return _require_valid(_load_directory(Path(__file__).with_name("data")))


def get_custom_bag_directory() -> Path:
    import platformdirs  # Here, so that the shipped bags need only the standard library.

    return platformdirs.user_data_path("shadowpost", appauthor=False) / "bags"


def load_custom_bags(directory: Path | None = None) -> tuple[Bag | InvalidBag, ...]:
    """Return every version of every custom bag, by name and then version. A damaged file gives an `InvalidBag`."""
    return _load_directory(directory or get_custom_bag_directory())


def save_bag(bag: Bag, directory: Path | None = None) -> Bag:
    """Save a custom bag as the newest version of its name, and return it with that version. Nothing is overwritten."""
    if any(bag.name == other.name for other in load_shipped_bags()):
        raise BagError(f"{bag.name} is a shipped topic. Choose another name, such as my-{bag.name}.")
    directory = directory or get_custom_bag_directory()
    versions = _require_valid(other for other in load_custom_bags(directory) if other.name == bag.name)
    if versions and versions[-1].digest == bag.digest:
        return versions[-1]
    bag = replace(bag, version=versions[-1].version + 1 if versions else 1)
    try:
        while not _create_bag_file(bag, directory):
            bag = replace(bag, version=bag.version + 1)
    except OSError as error:
        raise BagError(f"Cannot save the topic in {directory}: {error.strerror}.") from None
    return bag


def _create_bag_file(bag: Bag, directory: Path) -> bool:
    import tomli_w

    text = _HEADER_COMMENT + tomli_w.dumps({"format": FORMAT_VERSION, **bag.to_dict()}, multiline_strings=True)
    return create_private_file(directory / f"{bag.name}.{bag.version}.toml", text.encode())


def _require_valid(bags: Iterable[Bag | InvalidBag]) -> tuple[Bag, ...]:
    valid_bags = []
    for bag in bags:
        if isinstance(bag, InvalidBag):
            raise BagError(bag.error_message)
        valid_bags.append(bag)
    return tuple(valid_bags)


def _load_directory(directory: Path) -> tuple[Bag | InvalidBag, ...]:
    try:
        paths = directory.iterdir() if directory.exists() else ()
        bags = [
            _load_bag_file(path, match[1], int(match[2]))
            for path in paths
            if (match := _FILE_NAME.fullmatch(path.name))
        ]
    except OSError as error:
        raise BagError(f"Cannot read {error.filename}: {error.strerror}.") from None
    return tuple(sorted(bags, key=lambda bag: (bag.name, bag.version)))


def _load_bag_file(path: Path, name: str, version: int) -> Bag | InvalidBag:
    try:
        text = path.read_text("utf-8-sig")
        return _parse_cache.get(text) or _parse_cache.setdefault(text, _parse_bag(text))
    except (OSError, ValueError, RecursionError) as error:
        reason = str(error.strerror if isinstance(error, OSError) else error).removesuffix(".")
        return InvalidBag(name, version, f"Cannot use the topic file {path}: {reason}.")


def _parse_bag(text: str) -> Bag:
    table = tomllib.loads(text)
    if "format" not in table:
        raise BagError("It has no `format` line.")
    if table["format"] != FORMAT_VERSION:
        raise BagError(f"This release reads topics of format {FORMAT_VERSION} only. Upgrade Shadowpost.")
    return Bag.from_dict(table)
