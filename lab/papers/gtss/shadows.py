"""Secrets to lines of text and back. A line is the shadow's number, which names its row of the matrix, and its text.

The decoder knows the prefixes and infers the topics from the text. Where it would infer wrongly, the line names them
in brackets after the number.
"""

import random
import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from itertools import cycle, permutations

from lab.papers.gtss.language import LanguageModel, TextPrompt
from lab.papers.gtss.scheme import HINT, GtssScheme, GtssVariant, create_encoding_task, decode_texts
from lab.papers.gtss.topics import Bags, identify_topics
from shadowpost.common.errors import GenerationError, InputError, RecoveryError, TooFewSharesError

LINE_PATTERN = re.compile(r"(\d{1,5}) (?:\[([a-z+]+)\] )?(.+)")


@dataclass(frozen=True)
class GtssCodec:
    language_model: LanguageModel
    scheme: GtssScheme
    variant: GtssVariant
    bags: Bags
    prefixes: Sequence[str]
    topic_count: int = 1  # how many topics the reader looks for in a text

    def __post_init__(self) -> None:
        if any(a.startswith(b) for a, b in permutations(set(self.prefixes), 2)):
            raise InputError("One prefix begins another, so a reader could not tell them apart.")

    def split_secret(self, secret: bytes, topics: Sequence[Iterable[str]], rng: random.Random) -> list[str]:
        """Return one line per entry of `topics`, after verifying that the lines decode to `secret`."""
        if len(topics) != self.scheme.matrix.n or any(bool(names) != self.variant.is_steered for names in topics):
            raise InputError(f"Variant {self.variant} takes {'a' if self.variant.is_steered else 'no'} topic a shadow.")
        prompts = [
            TextPrompt(prefix, tuple(sorted(names)))
            for prefix, names in zip(cycle(self.prefixes), topics, strict=False)
        ]
        task = create_encoding_task(
            self.language_model, self.scheme, self.variant, prompts, self.scheme.secret_to_values(secret), rng
        )
        (drafts,), lines = self.language_model.run_tasks([task], "Writing"), []
        for number, (prompt, draft) in enumerate(zip(prompts, drafts, strict=True), 1):
            text = self.language_model.decode(draft.tokens)
            label = "" if self._identify_topics(text) == prompt.topics else f"[{'+'.join(prompt.topics)}] "
            lines.append(f"{number} {label}{text}")
        if self.recover_secret(lines) != secret:
            raise GenerationError("The shadows do not read back.")
        return lines

    def recover_secret(self, lines: Iterable[str]) -> bytes:
        texts: dict[int, tuple[TextPrompt, str]] = {}
        for row, prompt, text in map(self._parse_line, filter(None, map(str.strip, lines))):
            if texts.setdefault(row, (prompt, text)) != (prompt, text):
                raise InputError(f"Two different shadows have the number {row + 1}.")
        if len(texts) < self.scheme.matrix.k:
            raise TooFewSharesError(f"Found {len(texts)} of the {self.scheme.matrix.k} shadows needed.")
        return self.scheme.combine_values(decode_texts(self.language_model, self.scheme, texts))

    def _parse_line(self, line: str) -> tuple[int, TextPrompt, str]:
        if not (match := LINE_PATTERN.fullmatch(line)) or not 1 <= int(match[1]) <= self.scheme.matrix.n:
            raise InputError(f"Each line is a number from 1 to {self.scheme.matrix.n}, a space and a shadow.")
        number, label, text = match.groups()
        if not (prefix := next(filter(text.startswith, self.prefixes), None)):
            raise RecoveryError(f"Shadow {number} starts with none of the prefixes.", HINT)
        topics = tuple(label.split("+")) if label and self.variant.is_steered else self._identify_topics(text)
        return int(number) - 1, TextPrompt(prefix, topics), text

    def _identify_topics(self, text: str) -> tuple[str, ...]:
        return identify_topics(text, self.bags, self.topic_count) if self.variant.is_steered else ()
