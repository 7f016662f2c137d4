"""Typos, edits and chat clients' layouts, to apply to shadows."""

import random
import string
import textwrap
from collections.abc import Callable, Sequence

from shadowpost.core.durable.words import StemIndex

TypoFunction = Callable[[str, random.Random], str]
Layout = Callable[[Sequence[str]], str]


def misspell_word(text: str, rng: random.Random) -> str:
    """Drop, double or replace one letter of one word, or swap it with the next."""
    words = text.split(" ")
    index = rng.choice([i for i, word in enumerate(words) if sum(map(str.isalpha, word)) >= 3])
    word = words[index]
    while words[index] == word:
        i = rng.choice([i for i, letter in enumerate(word) if letter.isalpha()])
        left, letter, right = word[:i], word[i], word[i + 1 :]
        variants = right, letter * 2 + right, rng.choice(string.ascii_lowercase) + right, right[:1] + letter + right[1:]
        words[index] = left + rng.choice(variants if right[:1].isalpha() else variants[:3])
    return " ".join(words)


def swap_capital(text: str, rng: random.Random) -> str:
    """Lower-case one capitalized word or, with equal probability, capitalize another word."""
    words, to_lower = text.split(" "), rng.random() < 0.5
    index = rng.choice([i for i, word in enumerate(words) if word[0].isupper() == to_lower])
    words[index] = words[index][0].swapcase() + words[index][1:]
    return " ".join(words)


def drop_final_period(text: str, _: random.Random) -> str:
    return text[:-1]


TYPOS: dict[str, TypoFunction] = {
    "a misspelt word": misspell_word,
    "a changed capital": swap_capital,
    "a lost stop": drop_final_period,
}


def _replace_word(words: list[str], index: int, rng: random.Random) -> None:
    """Replace `words[index]` with another word of the text or, with probability 1/2, a misspelling."""
    if sum(map(str.isalpha, words[index])) >= 3 and rng.random() < 0.5:
        words[index] = misspell_word(words[index], rng)
    else:
        words[index] = rng.choice([word for word in words if word.lower() != words[index].lower()])


def _drop_word(words: list[str], index: int, _: random.Random) -> None:
    del words[index]


def _duplicate_word(words: list[str], index: int, _: random.Random) -> None:
    words.insert(index, words[index])


def _split_word(words: list[str], index: int, rng: random.Random) -> None:
    index = next(i % len(words) for i in range(index, index + len(words)) if words[i % len(words)][:2][1:].isalpha())
    cut = rng.randrange(1, len(words[index].rstrip(",.!?")))
    words[index : index + 1] = words[index][:cut], words[index][cut:]


def _join_words(words: list[str], index: int, _: random.Random) -> None:
    index = min(index, len(words) - 2)
    words[index : index + 2] = [words[index].rstrip(",.!?") + words[index + 1]]


_EDITS = (_replace_word, _drop_word, _duplicate_word, _split_word, _join_words)


def apply_edits(text: str, count: int, rng: random.Random, targeted: bool = False) -> str:
    """Apply `count` random edits to random words. If `targeted`, edit only words that encode a digit."""
    words = text.split()
    for _ in range(count):
        index = rng.randrange(len(words))
        while targeted and not len(StemIndex(words[index]).stems):
            index = rng.randrange(len(words))
        rng.choice(_EDITS)(words, index, rng)
    return " ".join(words)


def embed_in_chat(shadows: Sequence[str], chat: Sequence[str], count: int, rng: random.Random) -> str:
    """Return `shadows` shuffled among `count` messages from `chat`, one per line."""
    lines = [*(rng.sample(chat, count) if count <= len(chat) else rng.choices(chat, k=count)), *shadows]
    rng.shuffle(lines)
    return "\n".join(lines)


def _build_layout(template: str, separator: str = "\n") -> Layout:
    return lambda texts: separator.join(template.format(text, preview=text[:90]) for text in texts)


def _build_wrapped_layout(width: int, prefix: str, separator: str) -> Layout:
    def format_texts(texts: Sequence[str]) -> str:
        return separator.join(textwrap.fill(t, width, initial_indent=prefix, subsequent_indent=prefix) for t in texts)

    return format_texts


_SEPARATOR_LINE = "=" * 62
LAYOUTS: dict[str, Layout] = {
    "Telegram Desktop to 2025": _build_layout("Garden Notes, [02.01.2027 14:05]\n{}", "\n\n"),
    "Telegram Desktop 2026": _build_layout("[1/2/27 2:05\u202fPM] Garden Notes: {}"),
    "Telegram Desktop, replies": _build_layout(
        '[--- Topic "Soup" ---]\n[1/2/27 2:05 PM] Soup Club: {}\n'
        "[1/2/27 2:06 PM] Mira in reply to Soup Club:\n> {preview}\u2026\nSo true"
    ),
    "Telegram Android": lambda texts: "Garden Notes:\n" + "\n\n".join(texts) + "\n\nSoup Club:\nWe ran out of leeks.",
    "Telegram macOS": _build_layout("> Garden Notes:\n{}", "\n\n"),
    "Discord": _build_layout(
        "Garden Notes\nAPP\n \u2014 1/2/2027 2:05 PM\n{} (edited)\nMira \u2014 Today at 2:07 PM\nnice\nImage"
    ),
    "Discord, grouped": lambda texts: "Garden Notes\nAPP\n \u2014 14:05\n" + "\n[2:06 PM]\n".join(texts),
    "DiscordChatExporter text": lambda texts: (
        f"{_SEPARATOR_LINE}\nGuild: Allotment\n{_SEPARATOR_LINE}\n\n"
        + _build_layout("[1/2/2027 2:05 PM] Garden Notes#1234 (pinned)\n{}\n\n{{Reactions}}\nheart (2)", "\n\n")(texts)
    ),
    "a name and no colon": _build_layout("14:05 Garden Notes {}"),
    "columns": _build_layout("Garden Notes\t{}\t14:05"),
    "a time and no colon": _build_layout("Garden Notes 2:05 PM {}"),
    "cut by a terminal": lambda texts: "\n".join(t[i : i + 80].rstrip() for t in texts for i in range(0, len(t), 80)),
    "a sentence a line": lambda texts: "\n".join(texts).replace(". ", ".\n"),
    "one paragraph": _build_layout("{}", " "),
    "in quotes": _build_layout("She wrote \u201c{}\u201d and left."),
    "e-mail quoting": lambda texts: "On Monday, Mira wrote:\n" + _build_wrapped_layout(72, "> > ", "\n> >\n")(texts),
    "narrow lines, no gaps": _build_wrapped_layout(34, "", "\n"),
    "a word processor": lambda texts: "\ufeff" + "\r\n".join(texts).replace("'", "\u2019").replace(". ", ".\u00a0 "),
}
