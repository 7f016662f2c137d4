"""A holder's card: one printable page with a durable shadow and, apart from it, what to do with it.

It is HTML that needs nothing else to show, and whose source holds the shadow as plain words.
"""

import re
from collections.abc import Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from html import escape
from math import isqrt

from shadowpost.common.formatting import format_count, format_timestamp, sanitize_name

CARD_SUFFIX = ".html"
MAX_LABEL_CHARS = 80
MIN_FONT_POINTS, MAX_FONT_POINTS = 7, 12
# above the instructions, on A4 or Letter and in a wide typeface: characters times points squared
TEXT_AREA_CAPACITY = 310_000

# This must not contain 30 consecutive plain words: they could be an ordinary shadow, so `recover` would load the model.
_PAGE_TEMPLATE = """\
<!doctype html>
<html lang="en">
<head>
<meta charset="utf-8">
<meta name="viewport" content="width=device-width, initial-scale=1">
<title>Shadowpost card {index} of {n}{dealing}</title>
<style>
@page {{ margin: 12mm }}
body {{ font: 11pt/1.4 Georgia, serif; max-width: 190mm; margin: auto; padding: 4mm; color: #000; background: #fff }}
h1, h2 {{ font-size: 1.25em; margin: 0 0 .4em }}
p, ol {{ margin: .4em 0 }}
li code {{ display: block; margin: .2em 1em }}
aside {{ border-top: 1px dashed; margin-top: 1em; padding-top: 1em; break-inside: avoid }}
@media print {{ body {{ font-size: 9pt; line-height: 1.25; padding: 0 }} main {{ font-size: {points}pt }} }}
</style>
</head>
<body>
<main>
{shadow}
</main>
<aside>
<h1>Card {index} of {n}{title}{dealing}</h1>
{holder}<p>The text above the line looks like small talk, but its words hold one piece of a secret. Any {k} of the
{n} cards together give the secret back{with_key}. Fewer do not reveal it.</p>
<p><b>Keep it safe and private:</b> on paper and as a file, away from the other cards. Do not post, correct or reword
it; you may cut along the line and keep these instructions apart.</p>
<h2>To get the secret back</h2>
<ol>
<li>Meet {others}, at a computer that you all trust. Whoever sees {k} cards{and_key} can learn the secret.</li>
<li>Get the program <b>Shadowpost</b>, or ask somebody who knows Python to. With Python 3.14 or later, this command in
its folder installs it: <code>pip install .</code> It then needs no network, account or language model.</li>
<li>Put each card in a file; the saved card will do as it is. From paper, type {what} into a plain text file (capitals,
punctuation and line breaks do not matter, and a few mistakes are repaired).</li>
<li>Run this, with the names of your files: <code>shadowpost recover {option} {files}</code></li>
</ol>
{key}<p>If the program no longer runs, a programmer can write a reader from its pages <code>docs/durable.md</code> and
<code>docs/format.md</code>. This is format 1, scheme <code>durable</code>. Keep a copy of Shadowpost with the card.</p>
</aside>
</body>
</html>
"""
_KEY_NOTICE_HTML = """\
<p><b>You also need the key:</b> eight words, which are not on any card. Ask whoever gave you this card where they are
kept; type them into the file <code>key.txt</code>.</p>
"""
# on cards that people keep: never reword it
_INSTRUCTIONS_PATTERN = re.compile(r"small\s+talk,\s+but\s+its\s+words\s+hold")


@dataclass(frozen=True)
class Dealing:
    """Identifies one set of cards to users. Cards of different sets cannot be combined."""

    number: int
    dealt_at: float

    @property
    def label(self) -> str:
        return f"dealing {self.number} of {format_timestamp(self.dealt_at, with_year=True)}"

    @property
    def file_suffix(self) -> str:
        return f"dealing-{self.number}-{datetime.fromtimestamp(self.dealt_at, UTC):%Y-%m-%d}"


def render_card(
    messages: Sequence[str],
    *,
    index: int,
    k: int,
    n: int,
    has_key: bool,
    title: str = "",
    holder: str = "",
    dealing: Dealing | None = None,
) -> str:
    """Return the HTML page for the `messages` of one shadow. Save it as UTF-8."""
    title, holder = (_escape_text(sanitize_name(label, MAX_LABEL_CHARS)) for label in (title, holder))
    font_points = isqrt(TEXT_AREA_CAPACITY // (sum(map(len, messages)) + 1))
    return _PAGE_TEMPLATE.format(
        shadow="\n".join(f"<p>{_escape_text(message)}</p>" for message in messages),
        points=min(max(font_points, MIN_FONT_POINTS), MAX_FONT_POINTS),
        index=index,
        k=k,
        n=n,
        title=title and f": <bdi>{title}</bdi>",
        dealing=f" ({dealing.label})" if dealing else "",
        holder=holder and f"<p>Kept by <bdi>{holder}</bdi>.</p>\n",
        others=format_count(k - 1, "other holder"),
        what="the text above the line" if len(messages) == 1 else f"all {len(messages)} paragraphs above the line",
        with_key=", with the key" * has_key,
        and_key=" and the key" * has_key,
        option="--key-file key.txt" if has_key else "--no-key",
        files=" ".join(f"card{number}.txt" for number in range(1, min(k, 3) + 1)) + " ..." * (k > 3),
        key=_KEY_NOTICE_HTML * has_key,
    )


def has_card(text: str) -> bool:
    return bool(_INSTRUCTIONS_PATTERN.search(text))


def _escape_text(text: str) -> str:
    """Escape HTML except for quotes, so that the page's source contains the shadow verbatim."""
    return escape(text, quote=False)
