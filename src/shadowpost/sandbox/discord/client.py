"""The logic of Discord's client app: rendering markdown, listing buttons and filling in command options."""

import re
from collections.abc import Sequence

from shadowpost.sandbox.discord.limits import walk_components
from shadowpost.sandbox.discord.model import ComponentType, Json

STRING_OPTION = 3

_MARKUP_PATTERN = re.compile(
    r"""
    ```(?:[\w+.#-]+\n)?\n*(?P<block>.+?)\n*```
    | (?P<ticks>``?)(?P<code>.+?)(?P=ticks)
    | \\(?P<escaped>[^0-9A-Za-z\s])
    | \[(?P<label>[^\]\n]+)\]\(<?https?://[^\s)]+\)
    | <(?P<bracketed_url>https?://[^\s>]+)>
    | (?P<url>https?://[^\s<]+[^<.,:;"')\]\s])
    | (?P<mention><(?:@[!&]?|\#|t:|a?:\w+:)\d+(?::\w)?>)
    | (?P<mark>\*\*|__|~~|\|\||\*|\b_)(?P<styled>(?:\\.|[^\\])+?)(?P=mark)
    | ^[ ]*(?:\#{1,3}|-\#|>|>>>|[-*])[ ]
    """,
    re.VERBOSE | re.DOTALL | re.MULTILINE,
)


def render_markdown(content: str) -> str:
    """Return `content` as a user reads and copies it: without styles or escapes, and with code unchanged."""

    def render_match(match: re.Match[str]) -> str:
        if match["mention"]:
            return "@somebody"
        if inner := match["styled"] or match["label"]:
            return render_markdown(inner)
        return match["block"] or match["code"] or match["escaped"] or match["bracketed_url"] or match["url"] or ""

    return _MARKUP_PATTERN.sub(render_match, content)


def list_buttons(components: Sequence[Json]) -> list[tuple[str, Json]]:
    """Return the label of each enabled button, with the data that a press sends."""
    return [
        (component["label"], {"component_type": component["type"], "custom_id": component["custom_id"]})
        for component in walk_components(components)
        if component["type"] == ComponentType.BUTTON and not component.get("disabled")
    ]


def build_options(command: Json, argument: str) -> list[Json]:
    """Assign the words of `argument` to the text options of `command`, in order. The last option gets the rest."""
    text_options = [option for option in command.get("options") or () if option["type"] == STRING_OPTION]
    words = argument.split(maxsplit=len(text_options) - 1)
    if len(words) > len(text_options) or any(option.get("required") for option in text_options[len(words) :]):
        raise ValueError(f"The options of /{command['name']} do not fit {len(words)} words.")
    return [
        {"type": STRING_OPTION, "name": option["name"], "value": word}
        for option, word in zip(text_options, words, strict=False)
    ]


def render_modal(modal: Json) -> str:
    """Return the visible text of `modal`."""
    parts = [modal["title"]]
    for component in walk_components(modal["components"]):
        parts += [render_markdown(component.get("content") or ""), component.get("label"), component.get("description")]
    return "\n".join(filter(None, parts))


def find_modal_field(modal: Json, component_type: ComponentType) -> Json | None:
    return next(
        (component for component in walk_components(modal["components"]) if component["type"] == component_type), None
    )


def parse_join_code(invitation: str) -> str:
    match = re.search(r"/join (?:code: ?)?(\S+)", invitation)
    if match is None:
        raise ValueError("The invitation contains no /join command.")
    return match[1]
