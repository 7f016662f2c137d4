"""Renders `base.Message` and `base.Form` as Discord's text and components."""

import io
import re
from typing import Any, NamedTuple

import discord
from discord import ui

from shadowpost.bots.platforms import base

MAX_CONTENT_UNITS = 2000
MAX_INPUT_CHARS = 4000
TEXT_FIELD, FILE_FIELD = "text", "file"

_MARKDOWN_PATTERN = re.compile(
    r"""
    (?P<url>https?://[^\s<>]*[^\s<>.,:;!?"')\]])
    | (?P<before>^[ ]*\d+)(?P<dot>\.)(?=[ ])
    | (?P<indent>^[ ]*)(?P<leader>[#>-])
    | [\\*_~|`<\[@] | :(?=[\w+-]+:)
    """,
    re.VERBOSE | re.MULTILINE,
)


def escape_markdown(text: str) -> str:
    """Escape `text` so that Discord displays it literally.

    A backslash would break a URL, so URLs are enclosed in angle brackets instead, which also disables their previews.
    """

    def escape_match(match: re.Match[str]) -> str:
        if match["url"]:
            return f"<{match['url']}>"
        return f"{match['before'] or match['indent'] or ''}\\{match['dot'] or match['leader'] or match[0]}"

    return _MARKDOWN_PATTERN.sub(escape_match, text)


class RenderedMessage(NamedTuple):
    content: str
    files: list[discord.File]
    view: ui.View

    def to_send_kwargs(self) -> dict[str, Any]:
        return {"content": self.content, "files": self.files or discord.utils.MISSING, "view": self.view}

    def to_edit_kwargs(self) -> dict[str, Any]:
        return {"content": self.content, "attachments": self.files, "view": self.view}


def render_message(source: base.Message) -> RenderedMessage:
    files = [source.file] if source.file else []
    block = f"\n```\n{source.verbatim}\n```" if source.verbatim else ""
    content = escape_markdown(source.text) + block
    if len(content.encode("utf-16-le")) // 2 > MAX_CONTENT_UNITS:
        # The escaped text exceeds the limit. Discord displays a text file inline, without formatting.
        files.insert(0, base.File("message.txt", source.text.encode()))
        content = block.lstrip()
    view = ui.View(timeout=None)
    for index, button in enumerate(source.buttons):
        style = discord.ButtonStyle.secondary if index else discord.ButtonStyle.primary
        # Two buttons may share an action, but not an id.
        view.add_item(ui.Button(label=button.label, style=style, custom_id=f"{index}:{button.action}"))
    view.stop()  # A stopped view is not cached. Presses are identified by `custom_id`, also after a restart.
    return RenderedMessage(content, [discord.File(io.BytesIO(file.data), file.name) for file in files], view)


def parse_action(custom_id: str) -> str:
    return custom_id.partition(":")[2]


def render_modal(form: base.Form) -> ui.Modal:
    style = discord.TextStyle.paragraph if form.is_multiline else discord.TextStyle.short
    modal = ui.Modal(title=form.title, custom_id=form.action)
    text: ui.TextInput[ui.Modal] = ui.TextInput(
        custom_id=TEXT_FIELD, style=style, required=not form.accepts_file, max_length=MAX_INPUT_CHARS
    )
    modal.add_item(ui.Label(text="Text", description=form.prompt or None, component=text))
    if form.accepts_file:
        modal.add_item(ui.Label(text="Or a file", component=ui.FileUpload(custom_id=FILE_FIELD, required=False)))
    modal.stop()
    return modal
