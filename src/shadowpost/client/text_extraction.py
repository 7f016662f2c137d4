"""Takes the text out of a file or upload: plain text, RTF, a chat export in JSON, HTML or CSV, or saved e-mail.

Shadows are found by scanning, so nothing here knows an export's layout. It only undoes the container's escaping,
keeps each message in one piece, and leaves a blank line between messages.
"""

import codecs
import csv
import email
import io
import json
import re
from collections import Counter
from collections.abc import Iterable, Iterator
from contextlib import suppress
from email.message import Message
from email.policy import Compat32
from pathlib import PurePath
from typing import Any

from lxml import etree

from shadowpost.client.engine_protocol import validate_text
from shadowpost.common.errors import InputError, TooLargeError

MAX_FILE_BYTES = 64 * 2**20
SNIFF_CHARS = 4096  # the prefix that determines a file's type
MAX_NUL_COUNT = 3
MAX_HTML_DEPTH = 512  # the HTML parser's time is tags times depth
HTML_CHUNK_CHARS = 16_384  # the parser is fed in chunks, so that an error stops it early
MAX_MAIL_DEPTH = 12  # the mail parser's time is lines times depth
MAX_HEADER_CHARS = 1000  # and quadratic in a header's parameters

_CP1252_FALLBACK = {0xDC00 + byte: bytes([byte]).decode("cp1252", "replace") for byte in range(128, 256)}
_HTML_PATTERN = re.compile(r"\s*(<\?xml[^>]*>\s*)?<(!doctype html|!--|html|head|meta|body|div|p)\b", re.IGNORECASE)
_MAIL_PATTERN = re.compile(
    r"(From .*\n)?([\w-]+:.*\n|[ \t].*\n)*?(MIME-Version|Content-Type|Received|Message-ID):", re.I
)
_MBOX_SEPARATOR_PATTERN = re.compile(rb"^From \S+ [^\n]*\d:\d\d[^\n]{0,40}\n(?=[\w-]+:)", re.MULTILINE)
_EXTENDED_PARAMETER = re.compile(r"(;\s*\w+)\*")  # RFC 2231's, which only name files, and can crash the parser
# Python has further codecs, and Punycode's time is quadratic.
_CHARSET_PATTERN = re.compile(r"(us-ascii|utf|iso|latin|windows|cp|mac|koi|euc|gb|big5|shift|ks)[\w-]*", re.ASCII)
_CSV_HEADER_PATTERN = re.compile(r'"?\w+"?([,;\t])"?\w+"?(\1"?\w+"?)+\r?\n')
_DELIMITER_PATTERN = re.compile(r"[,;\t](?! )")  # in prose a space follows
_SPLIT_TEXT_KEYS = ("text", "text_entities")
_HIDDEN_TAGS = frozenset({"script", "style", "title"})
_BLOCK_TAGS = re.compile(r"div|p|pre|blockquote|li|d[dt]|t[dhr]|h[1-6r]|section|article|header|footer")
_RTF_START = "{\\rtf"
_RTF_MARKUP = re.compile(
    r"""\\'(?P<byte>[0-9a-fA-F]{2})
    | \\u(?P<code>-?\d{1,5})[ ]?(\\'..|\?)?  # with its fallback character for old readers
    | \\(?P<word>[a-zA-Z]+)-?\d*[ ]?
    | \\(?P<symbol>.)
    | [{}\r\n]+""",
    re.VERBOSE | re.DOTALL,
)
_RTF_CHARS = dict.fromkeys(("par", "pard", "line", "page", "cell", "\r", "\n"), "\n") | {
    "tab": "\t",
    "~": " ",
    "_": "-",
    "lquote": "'",
    "rquote": "'",
}


def extract_text(name: str, data: bytes) -> str:
    """Return the text for `Engine.scan_text`, or raise `InputError`.

    `name` may be empty. Slow on large files: use a thread.
    """
    if len(data) > MAX_FILE_BYTES:
        raise TooLargeError(
            f"The file is larger than {MAX_FILE_BYTES // 2**20} MiB.",
            "Export a shorter range of dates, or paste only the shadows.",
        )
    text = decode_text(data)
    suffix = PurePath(name).suffix.lower()
    if _is_binary(text):
        raise InputError(
            "The file is not plain text.",
            "Save a document as plain text (.txt, UTF-8), copy the text out of a PDF or picture, or unpack an archive.",
        )
    if suffix in (".eml", ".mbox") or _MAIL_PATTERN.match(text, 0, SNIFF_CHARS):
        # the parser cannot read UTF-16
        text = _join_messages(_iter_mailbox_texts(text.encode() if b"\0" in data else data))
    else:
        text = _extract_document(suffix, text)
    validate_text(text)
    return text


def decode_text(data: bytes, charset: str = "utf-8") -> str:
    """Decode text as editors and shells save it: UTF-16 by its byte-order mark, or UTF-8.

    Only the bytes that are not UTF-8 are decoded as Windows-1252, so that one of them cannot corrupt the rest.
    """
    if data.startswith((codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)):
        return data.decode("utf-16", "replace")
    data = data.removeprefix(codecs.BOM_UTF8)
    if _CHARSET_PATTERN.fullmatch(charset):
        with suppress(LookupError, UnicodeError):
            return _replace_surrogates(data.decode(charset))
    return data.decode(errors="surrogateescape").translate(_CP1252_FALLBACK)


def is_plain_text(text: str) -> bool:
    """Return whether `text` is neither binary nor RTF, whose markup could be mistaken for words."""
    return not (_is_binary(text) or text.startswith(_RTF_START))


def _replace_surrogates(text: str) -> str:
    """Replace lone surrogates, which JSON, RTF and UTF-7 can encode."""
    return text.encode(errors="replace").decode()


def _is_binary(text: str) -> bool:
    return text.count("\0", 0, SNIFF_CHARS) > MAX_NUL_COUNT or text.startswith("%PDF-")


def _extract_document(suffix: str, text: str) -> str:
    head = text[:SNIFF_CHARS]
    if head.startswith(_RTF_START):
        return _replace_surrogates(_RTF_MARKUP.sub(_decode_rtf_markup, text))
    if suffix == ".json" or head.lstrip().startswith(("{", "[")):
        try:
            return _join_messages(_iter_json_strings(json.loads(text, strict=False, parse_int=float)))
        except RecursionError:
            raise InputError("The JSON is nested too deeply to be a chat export.") from None
        except json.JSONDecodeError as error:
            # Copied messages also open with a bracket, so only the name makes this an error.
            if suffix == ".json" and text.strip():
                raise InputError(
                    f"The JSON is cut off or damaged at line {error.lineno}, column {error.colno}.",
                    "Export it again, or rename it to .txt to search it as plain text.",
                ) from None
    if suffix in (".html", ".htm") or _HTML_PATTERN.match(head):
        return _extract_html(text)
    if (suffix in (".csv", ".tsv") or _CSV_HEADER_PATTERN.match(head)) and (
        delimiters := _DELIMITER_PATTERN.findall(head)
    ):
        return _extract_csv(text, Counter(delimiters).most_common(1)[0][0])
    return text


def _join_messages(pieces: Iterable[str]) -> str:
    """Join `pieces` with blank lines, dropping duplicates and single words, which are ids, dates and addresses."""
    messages = dict.fromkeys(piece.strip() for piece in pieces if len(piece.split(maxsplit=1)) > 1)
    return _replace_surrogates("\n\n".join(messages))


def _iter_json_strings(node: Any) -> Iterator[str]:
    stack = [("", node)]
    while stack:
        key, node = stack.pop()
        if isinstance(node, str):
            yield node
        elif isinstance(node, dict):
            stack.extend(reversed(node.items()))
        elif isinstance(node, list) and key in _SPLIT_TEXT_KEYS:
            spans = (span.get("text") if isinstance(span, dict) else span for span in node)
            yield "".join(span for span in spans if isinstance(span, str))
        elif isinstance(node, list):
            stack.extend(("", item) for item in reversed(node))


def _decode_rtf_markup(markup: re.Match[str]) -> str:
    """Return the text that `markup` encodes. Font and style names remain, and no shadow starts with them."""
    if markup["byte"]:
        return bytes.fromhex(markup["byte"]).decode("cp1252", "replace")
    if markup["code"]:
        return chr(int(markup["code"]) % 2**16)
    return _RTF_CHARS.get(markup["word"] or markup["symbol"], "")


def _extract_csv(text: str, delimiter: str) -> str:
    rows = csv.reader(io.StringIO(text, newline=""), delimiter=delimiter)
    try:
        return _join_messages(cell for row in rows for cell in row)
    except csv.Error:
        raise InputError(
            f"The table has a quotation mark that is still open at line {rows.line_num}.",
            "Export it again, or save the messages as plain text.",
        ) from None


class _HtmlTextCollector:
    """A target for lxml's parser, which then builds no tree. Inline elements do not interrupt a block's text."""

    def __init__(self) -> None:
        self._blocks: list[str] = []
        self._spans: list[str] = []
        self._is_hidden = False
        self._depth = 0

    def start(self, tag: str, _attributes: object) -> None:
        self._depth += 1
        if self._depth > MAX_HTML_DEPTH:
            raise InputError("The HTML is nested too deeply to be a chat export.", "Save the page as plain text.")
        self._is_hidden = tag in _HIDDEN_TAGS
        self._handle_tag_boundary(tag)

    def end(self, tag: str) -> None:
        self._depth -= 1
        self._is_hidden = False
        self._handle_tag_boundary(tag)

    def data(self, text: str) -> None:
        if not self._is_hidden:
            self._spans.append(text)

    def close(self) -> str:
        self._end_block()
        return _join_messages(self._blocks)

    def _handle_tag_boundary(self, tag: str) -> None:
        if tag == "br":
            self._spans.append("\n")
        elif _BLOCK_TAGS.fullmatch(tag):
            self._end_block()

    def _end_block(self) -> None:
        lines = (line.strip() for line in "".join(self._spans).splitlines())
        self._blocks.append("\n".join(filter(None, lines)))
        self._spans.clear()


def _extract_html(text: str) -> str:
    target: Any = _HtmlTextCollector()  # lxml calls only the methods that a target has; its stubs want them all
    parser = etree.HTMLParser(target=target, encoding="utf-8", huge_tree=True)
    for start in range(0, len(text) + 1, HTML_CHUNK_CHARS):
        parser.feed(text[start : start + HTML_CHUNK_CHARS].encode())
    return str(parser.close())


class _TruncatingHeaderPolicy(Compat32):
    def header_fetch_parse(self, name: str, value: str) -> Any:
        return super().header_fetch_parse(name, _EXTENDED_PARAMETER.sub(r"\1_", value[:MAX_HEADER_CHARS]))


class _DepthLimitedMessage(Message):
    depth = 0

    def attach(self, payload: Any) -> None:
        payload.depth = self.depth + 1
        if payload.depth > MAX_MAIL_DEPTH:
            raise InputError("The e-mail is nested too deeply.", "Save the innermost message on its own.")
        super().attach(payload)


def _iter_mailbox_texts(data: bytes) -> Iterator[str]:
    """Yield every body and text attachment of every e-mail."""
    for mail in _MBOX_SEPARATOR_PATTERN.split(data.removeprefix(codecs.BOM_UTF8)):
        for part in email.message_from_bytes(mail, _DepthLimitedMessage, policy=_TruncatingHeaderPolicy()).walk():
            body = part.get_payload(decode=True)
            if not isinstance(body, bytes) or _is_binary(text := decode_text(body, part.get_content_charset(""))):
                continue
            if str(part.get_param("delsp")).lower() == "yes":  # RFC 3676: such a line may be broken inside a word
                text = re.sub(r" \r?\n>* ?", "", text)
            yield _extract_document(".html" if part.get_content_subtype() == "html" else "", text)
