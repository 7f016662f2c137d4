"""Detects whether a text is English. The model generates nonsense from example posts in any other language."""

from functools import cache
from typing import TYPE_CHECKING

if TYPE_CHECKING:
    from py3langid.langid import LanguageIdentifier

# Another language must be this many times as likely, so that English with foreign names and terms passes.
MIN_FOREIGN_ODDS = 20


def is_english(text: str) -> bool:
    probabilities: dict[str, float] = dict(_load_identifier().rank(text))
    return max(probabilities.values()) < MIN_FOREIGN_ODDS * probabilities["en"]


@cache
def _load_identifier() -> "LanguageIdentifier":
    from py3langid.langid import MODEL_FILE, LanguageIdentifier  # Here, since it imports NumPy.

    return LanguageIdentifier.from_model_file(MODEL_FILE, norm_probs=True)
