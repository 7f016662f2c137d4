import csv
import html
import io
import json
from email.message import EmailMessage

import pytest

from shadowpost.client import text_extraction
from shadowpost.client.text_extraction import extract_text
from shadowpost.common.errors import InputError, TooLargeError

FIRST_TEXT = 'The beans came up early, and it\'s a "good" sign; we sowed them in March & hoped for the best this year.'
SECOND_TEXT = "We ran out of leeks, so the soup at the café was thin."


def extract_messages(name, content, encoding="utf-8"):
    data = content if isinstance(content, bytes) else content.encode(encoding)
    return extract_text(name, data).split("\n\n")


def build_telegram_json():
    spans = [FIRST_TEXT[:6], {"type": "bold", "text": FIRST_TEXT[6:30]}, FIRST_TEXT[30:]]
    entities = [span if isinstance(span, dict) else {"type": "plain", "text": span} for span in spans]
    chat = {
        "name": "Garden Notes",
        "messages": [
            {"id": 7, "date": "2027-01-02T14:05:00", "text": spans, "text_entities": entities},
            {"id": 8, "text": SECOND_TEXT, "text_entities": [{"type": "plain", "text": SECOND_TEXT}]},
        ],
    }
    return json.dumps({"chats": {"list": [chat]}}, indent=1)


def build_discord_json():
    posts = [
        {"id": "7", "content": FIRST_TEXT},
        {"id": "8", "content": "", "forwardedMessage": {"content": SECOND_TEXT}},
    ]
    return json.dumps({"messages": posts, "messageCount": 2}, ensure_ascii=False)


def build_telegram_html():
    return f"""<!DOCTYPE html><html><head><title>Exported Data</title><style>a b {{}}</style></head><body>
    <div class="message"><div class="body"><div class="date">14:05</div><div class="from_name">Garden Notes</div>
    <div class="text">
    {FIRST_TEXT[:6]}<strong>{FIRST_TEXT[6:12]}</strong>{html.escape(FIRST_TEXT[12:]).replace("&#x27;", "&apos;")}
    </div></div></div><div class="message joined"><div class="text">{SECOND_TEXT}</div></div></body></html>"""


def build_discord_html():
    posts = "".join(
        "<div class=chatlog__message><div class=chatlog__header><span>Garden Notes</span> <span>BOT</span></div>"
        f"<div class=chatlog__content><span class=chatlog__markdown-preserve>{html.escape(text)}</span></div></div>"
        for text in (FIRST_TEXT, SECOND_TEXT)
    )
    return f"<!doctype html><html lang=en><meta charset=utf-8><script>if (a < b) go()</script>{posts}"


def build_discord_csv(delimiter=",", quoting=csv.QUOTE_ALL):
    table = io.StringIO()
    table.write(delimiter.join(["AuthorID", "Author", "Date", "Content", "Attachments", "Reactions"]) + "\r\n")
    rows = [["42", "Garden Notes", "2027-01-02T14:05:00+00:00", text, "", ""] for text in (FIRST_TEXT, SECOND_TEXT)]
    csv.writer(table, delimiter=delimiter, quoting=quoting).writerows(rows)
    return table.getvalue()


def build_email(body, **options):
    message = EmailMessage()
    message["From"] = "mira@example.org"
    message.set_content(body, **options)
    return message


EXPORTS = {
    "result.json": build_telegram_json(),
    "general.json": build_discord_json(),
    "messages.html": build_telegram_html(),
    "general.html": build_discord_html(),
    "general.csv": build_discord_csv(),
    "semicolons.CSV": build_discord_csv(";", csv.QUOTE_MINIMAL),
    "tabs.tsv": build_discord_csv("\t", csv.QUOTE_MINIMAL),
    "html.eml": build_email(build_telegram_html(), subtype="html", cte="base64").as_string(),
}


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
@pytest.mark.parametrize("named", [True, False])
@pytest.mark.parametrize("name", EXPORTS)
def test_export_yields_each_message_once_and_in_order(name, named, encoding):
    found = extract_messages(name if named else "", EXPORTS[name], encoding)
    assert [text for text in found if not text.startswith("Garden Notes")] == [FIRST_TEXT, SECOND_TEXT]


@pytest.mark.parametrize(
    "text",
    [
        "\n",
        f"[1/2/27 2:05 PM] Garden Notes: {FIRST_TEXT}\n[1/2/27 2:07 PM] Soup Club: {SECOND_TEXT}\n",
        f"{'=' * 62}\nGuild: Allotment\n{'=' * 62}\n\n[1/2/2027 2:05 PM] Garden Notes\n{FIRST_TEXT}\n\n{{Reactions}}\n",
        f"Mira:\n{FIRST_TEXT}\n\n> {SECOND_TEXT}\r\n",
        f"<mira> {FIRST_TEXT}\0",
    ],
)
@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_plain_text_is_unchanged(text, encoding):
    assert extract_text("paste.txt", text.encode(encoding)) == text


CURLY_QUOTED_TEXT = "It\u2019s a \u201cgood\u201d sign"


@pytest.mark.parametrize(
    ("data", "text"),
    [
        (CURLY_QUOTED_TEXT.encode() + b" at the caf\xe9", f"{CURLY_QUOTED_TEXT} at the café"),
        (CURLY_QUOTED_TEXT.encode("utf-8-sig") + b" \x81", f"{CURLY_QUOTED_TEXT} \ufffd"),
        (f"{CURLY_QUOTED_TEXT}.".encode("utf-16")[:-1], f"{CURLY_QUOTED_TEXT}\ufffd"),
        (b"\xfe\xff" + CURLY_QUOTED_TEXT.encode("utf-16-be"), CURLY_QUOTED_TEXT),
        (b"\xef\xbb\xbf", ""),
    ],
)
def test_invalid_byte_does_not_corrupt_the_surrounding_text(data, text, caplog):
    assert extract_text("a.txt", data) == text
    assert not caplog.records


@pytest.mark.parametrize(
    "body",
    [
        "\\f0\\fs24 \\cf0 It\\'92s a well-kept bed.\\\nIt\\uc0\\u8217 s ours.",
        "It\\rquote s a well\\_kept\\~bed.\\par\r\nIt\\u8217?s ours.\\par\r\n",
        "{\\insrsid7 It\\u8217\\'92s a we}{\\b ll-ke\r\npt bed.\\line It's ours.}",
    ],
    ids=["as TextEdit", "as WordPad", "as Word"],
)
def test_rtf_gives_its_paragraphs(body):
    saved = r"{\rtf1\ansi{\fonttbl\f0\fswiss Helvetica;}{\info{\author Mira}}\pard\tx566 " + body + "}"
    lines = extract_text("card.txt", saved.encode()).replace("\u2019", "'").splitlines()
    assert lines[1:] == ["It's a well-kept bed.", "It's ours."]


def test_prose_in_a_csv_file_is_not_split_at_commas():
    assert extract_messages("shadows.csv", f"{FIRST_TEXT}\n\n{SECOND_TEXT}") == [FIRST_TEXT, SECOND_TEXT]


def test_line_break_stays_inside_its_message():
    assert extract_messages("a.html", "<div>one two<br>three</div><p>four five") == ["one two\nthree", "four five"]


def test_html_message_across_parser_chunks_stays_complete():
    texts = [f"{number} {SECOND_TEXT} {FIRST_TEXT}" for number in range(500)]
    assert extract_messages("a.html", "".join(f"<p>{html.escape(text)}</p>" for text in texts)) == texts


@pytest.mark.parametrize("cte", ["quoted-printable", "base64", "8bit"])
@pytest.mark.parametrize("charset", ["utf-8", "iso-8859-1"])
def test_mail_transfer_encodings_and_charsets_are_decoded(cte, charset):
    saved = build_email(f"{FIRST_TEXT}\n\n{SECOND_TEXT}", cte=cte, charset=charset).as_bytes()
    assert extract_messages("", saved) == [FIRST_TEXT, SECOND_TEXT]


def test_text_attachments_are_read_and_images_are_skipped():
    message = build_email(FIRST_TEXT)
    message.add_attachment(b"\x89PNG\0\0\0\rIHDR\0\0 not text", maintype="image", subtype="png")
    message.add_attachment(json.dumps([SECOND_TEXT]).encode(), maintype="application", subtype="octet-stream")
    assert extract_messages("a.eml", message.as_bytes()) == [FIRST_TEXT, SECOND_TEXT]


def test_mailbox_gives_every_mail():
    rule = b"From mira@example.org Sat Jan  2 14:05:00 2027\n"
    box = b"\n".join(rule + build_email(text, cte="base64").as_bytes() for text in (FIRST_TEXT, SECOND_TEXT))
    assert extract_messages("", box) == [FIRST_TEXT, SECOND_TEXT]


def test_flowed_mail_is_joined_inside_words():
    saved = "Content-Type: text/plain; format=flowed; delsp=yes\n\nThe be \nans came  \nup."
    assert extract_messages("a.eml", saved) == ["The beans came up."]


def test_half_a_surrogate_pair_does_not_reach_the_engine():
    assert extract_messages("a.json", r'["cut emoji \ud83d"]') == ["cut emoji ?"]
    assert extract_messages("a.rtf", r"{\rtf1 cut emoji \u-10179?}") == ["cut emoji ?"]


NESTED_EMAIL = "".join(f"Content-Type: multipart/mixed; boundary={n}\n\n--{n}\n" for n in range(50))


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.zip", "PK\x03\x04\x14\0\0\0\x08\0", "not plain text"),
        ("a.pdf", "%PDF-1.7\n", "not plain text"),
        ("a.json", '{"messages": [\n{"text": "cut of', "damaged at line 2"),
        ("a.json", "[" * 100_000, "nested too deeply"),
        ("a.html", "<div>" * 100_000 + "</p>" * 100_000, "nested too deeply"),
        ("a.eml", NESTED_EMAIL, "nested too deeply"),
        ("a.csv", 'a,b,c\n"' + "x" * 200_000, "still open"),
    ],
    ids=lambda value: value[:12],
)
def test_unreadable_file_is_rejected_with_its_cause(name, content, cause):
    with pytest.raises(InputError, match=cause):
        extract_messages(name, content)


def test_oversized_file_is_rejected():
    with pytest.raises(TooLargeError, match="64 MiB"):
        extract_text("a.json", bytes(text_extraction.MAX_FILE_BYTES + 1))


def test_oversized_text_is_rejected():
    with pytest.raises(TooLargeError, match="characters"):
        extract_text("a.txt", b"a" * 16_000_001)


@pytest.mark.parametrize("name", ["", "a.txt", "a.json", "a.html", "a.csv", "a.eml"])
def test_empty_file_has_no_text(name):
    assert extract_text(name, b"") == ""


@pytest.mark.parametrize(
    ("kind", "body", "text"),
    [
        ("text/plain; charset*=a\0'en'x", "The beans", "The beans"),
        ("text/plain; name*=a; name*0=b", "The beans", "The beans"),
        ("multipart/mixed; boundary*=idna'en'%ff", "The beans", "The beans"),
        ("text/html; charset=utf-7", "<p>The +2AA- beans</p>", "The ? beans"),
        ("text/plain; charset=utf-99", "The beans", "The beans"),
        ("text/plain; charset=us-ascii", "The café", "The café"),
        ("text/plain; charset=punycode", "The beans-a9", "The beans-a9"),
    ],
)
def test_mail_with_a_malformed_header_is_still_read(kind, body, text):
    assert extract_messages("a.eml", f"Content-Type: {kind}\n\n{body}") == [text]
