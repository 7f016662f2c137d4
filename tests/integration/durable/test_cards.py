import pytest
from bs4 import BeautifulSoup

from shadowpost.cli.cards import CardWriter
from shadowpost.client.cards import render_card
from shadowpost.client.text_extraction import extract_text
from shadowpost.core.durable.scanner import scan_durable
from shadowpost.core.keys import NO_KEY
from shadowpost.core.results import Shadow
from shadowpost.core.shares import SetId


@pytest.mark.parametrize(
    "label", ["<script>alert(1)</script>", "<!--", "{k} {0} &amp;", "\u202eevil\0\n\ud800", "x" * 9999]
)
def test_card_escapes_its_title_and_holder(model_shadows, label):
    page = render_card(model_shadows[0][:1], index=1, k=3, n=5, has_key=False, title=label, holder=label)
    plain = render_card(model_shadows[0][:1], index=1, k=3, n=5, has_key=False, title="a", holder="b")
    tags, expected_tags = ([tag.name for tag in BeautifulSoup(html, "lxml").find_all()] for html in (page, plain))
    assert tags == expected_tags
    assert len(page) < len(plain) + 400
    for text in page, extract_text("card.html", page.encode()), extract_text("", page.encode()):
        assert [found.is_repaired for found in scan_durable(text, [NO_KEY]).result.messages] == [False]


def test_card_instructions_are_separate_and_match_the_set():
    page = BeautifulSoup(
        render_card(["It's one.", "And two."], index=2, k=4, n=6, has_key=True, title="Tom & Co"), "lxml"
    )
    assert [paragraph.text for paragraph in page.main("p")] == ["It's one.", "And two."]
    words = " ".join(page.aside.text.split())
    for phrase in (
        "Card 2 of 6: Tom & Co",
        "Any 4 of the 6",
        "3 other holders",
        "all 2 paragraphs",
        "--key-file key.txt",
    ):
        assert phrase in words


def test_keyless_card_does_not_mention_a_key():
    assert "key" not in render_card(["One."], index=1, k=2, n=2, has_key=False).replace("--no-key", "")


def test_saved_card_has_its_set_label_and_decodes(model_shadows, tmp_path, monkeypatch):
    monkeypatch.setattr("shadowpost.cli.cards.time.time", lambda: 1_800_000_000)
    shadow = Shadow(SetId(4711, 3, False, 16, 1), 1, "weather", tuple(model_shadows[0][:1]))
    (path,) = CardWriter(tmp_path, "Safe").save_cards([shadow], keyed=False)
    assert BeautifulSoup(path.read_text(), "lxml").h1.text.endswith("Safe (dealing 4711 of 15 Jan 2027 08:00 UTC)")
    assert len(scan_durable(extract_text(path.name, path.read_bytes()), [NO_KEY]).result.messages) == 1
