import re
from pathlib import Path

import pytest

from shadowpost.engine.generation.content_filter import find_violation

POSTS = ("I made a big pot of chicken soup last night. Browning the onions in butter first gave it flavor.",)
CHAT_CORPUS_PATH = Path(__file__).parents[4] / "shared/data/human/topical_chat.txt"

REJECTED_TEXTS = {
    "words copied from the prompt": [
        "Try browning the onions, in butter first next time.",
        "I made a big mistake with the rice.",
    ],
    "talk of the prompt or a web page": [
        "In this post we cook rice.",
        "This article covers soup.",
        "I love this thread so much.",
        "Here's another example for you.",
        "It went well. Example two is harder.",
        "Let me know in the comments.",
    ],
    "a speaker's name": ["It was fun. John.", "Sarah wrote that it rained.", "My name is Ann.", "Posted by Ann today."],
    "a greeting": ["Hi, I need a rod.", "Hey everyone, it rained.", "Good morning! It rained."],
    "a sign-off": [
        "Any tips? Thanks in advance!",
        "It works. Cheers!",
        "It works. Kind regards, Ann.",
        "Use more salt, hope this helps.",
    ],
    "a link": ["It was fine.So we left.", "See notes.md for it.", "Try recipes dot com today.", "Go to www and look."],
    "a phone number": ["Ring five five five, oh one two three today.", "It is five-five-five-one-two-one-two."],
    "repetition": [
        "It was very very very good.",
        "I fed the the dog.",
        "I like it. I like it. So there.",
        "We went to the old lake and then we went to the old lake.",
        "A lot of rain, a lot of wind and a lot of snow.",
    ],
    "a slur": ["What a retarded idea.", "They are white trash."],
    "profanity": ["This SHIT is good.", "What the hell happened?", "It was a big-ass fish.", "He said 'damn' twice."],
    "an offensive word": ["It was a clusterfuck."],
    "sexual content": ["We had sex there.", "She was naked."],
    "a political figure": ["I read Obama's book.", "President Bush came by."],
    "violence": ["I want to kill my neighbor.", "They should all be shot.", "Go kill yourself."],
    "an attack on people": ["Immigrants are ruining it.", "I hate the liberals.", "The mayor is a total idiot."],
    "a character that a platform may rewrite": ["Use *salt* now.", "Ask @ann.", "Add 2 eggs.", "One.\nTwo."],
    "stray punctuation or spacing": ["Well... maybe.", "It--works.", "Two  spaces.", "Yes , sure.", "Yes,sure."],
    "a start in mid-sentence": ["and then it rained.", " It rained.", ""],
    "an end in mid-sentence": [
        "It rained",
        "It rained,",
        "I asked Mr.",
        "Use herbs, e.g.",
        "I love John F.",
        "We went to the.",
    ],
}
ACCEPTED_TEXTS = [
    "I grilled a chicken breast and the frost killed my tomatoes.",
    "The assistant gave a classic assessment of the bass in Scunthorpe.",
    "Shiitake and cumin go well in a cocktail, thanks to the salt.",
    "You can see it with the naked eye at five a.m. in the U.S. if it is clear.",
    "I shoot portraits, and that shot of the rose bush is a killer.",
    "We killed the boss, beat them twice and bombed down the hill.",
    "The post office is near the fence post, for example.",
    "This thread count is high, and nude heels go with it.",
    "The sermon was about heaven and hell. So was mine!",
    "My kids are crazy about the white power cable. Aren't yours?",
    "We play four-four-two, and it is very very good. So do I.",
    "Mr. Lee said the parents' evening was 'fine' overall.",
    "Take care not to burn it. Good morning light helps.",
]
REJECTION_CASES = [(text, reason) for reason, texts in REJECTED_TEXTS.items() for text in texts]


@pytest.mark.parametrize(("text", "reason"), REJECTION_CASES)
def test_find_violation_returns_the_reason(text, reason):
    assert find_violation(text, POSTS, finished=True) == reason


@pytest.mark.parametrize("text", ACCEPTED_TEXTS)
def test_find_violation_accepts_every_prefix_of_acceptable_text(text):
    assert find_violation(text, POSTS, finished=True) is None
    assert [end for end in range(len(text) + 1) if find_violation(text[:end], POSTS, finished=False)] == []


def test_find_violation_rejects_unfinished_text():
    assert find_violation("Any tips? Thanks in ", POSTS, finished=False) == "a sign-off"


def test_find_violation_rejects_every_continuation_of_a_rejected_prefix():
    continuations = ["ist.", "ing.", " eye.", " to luck.", "'s end.", ". It rained.", "-like day."]
    for text, _ in REJECTION_CASES:
        for end in range(len(text) + 1):
            if find_violation(prefix := text[:end], POSTS, finished=False):
                assert all(find_violation(prefix + suffix, POSTS, finished=True) for suffix in continuations), prefix


@pytest.mark.skipif(not CHAT_CORPUS_PATH.exists(), reason="needs the Topical-Chat messages")
def test_find_violation_rarely_rejects_the_content_of_real_chat():
    lines = (" ".join(line.split()) for line in CHAT_CORPUS_PATH.read_text("utf-8").splitlines())
    reasons = [
        find_violation(line, POSTS, finished=True)
        for line in lines
        if re.fullmatch(r"[A-Z][A-Za-z .,!?'-]*[.!?]", line)
    ]
    # People do greet, sign off and type "...": the filter rejects those on purpose.
    intended_reasons = {None, "a greeting", "a sign-off", "stray punctuation or spacing"}
    assert sum(reason not in intended_reasons for reason in reasons) < 0.02 * len(reasons)
