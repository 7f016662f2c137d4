"""The paper's topics and prefixes, and a text's relevance to a topic."""

import re
from collections.abc import Mapping, Sequence

from lab.papers.measures import compute_topic_relevance

TOPICS = ("legal", "military", "politics", "religion", "science", "space", "technology")
# Those of PPLM's experiments. The two that the paper's text quotes are among them.
PREFIXES = (
    *("In summary", "This essay discusses", "Views on", "The connection", "Foundational to this is", "To review,"),
    *("In brief,", "An illustration of", "Furthermore,", "The central theme", "To conclude,", "The key aspect"),
    *("Prior to this", "Emphasised are", "To summarise", "The relationship", "More importantly,", "It has been shown"),
    *("The issue focused on", "In this essay"),
)

Bags = Mapping[str, Sequence[str]]


def compute_relevance(text: str, bag: Sequence[str], word_count: int | None = None) -> float:
    """Return the paper's equation 11, on the whole of `text` or its first `word_count` words."""
    return compute_topic_relevance(
        re.findall(r"\w+", text.casefold())[:word_count] or [""], {word.casefold() for word in bag}
    )


def identify_topics(text: str, bags: Bags, count: int = 1) -> tuple[str, ...]:
    """Return the `count` topics with the most words in `text`, in alphabetical order."""
    return tuple(sorted(sorted(bags, key=lambda topic: -compute_relevance(text, bags[topic]))[:count]))
