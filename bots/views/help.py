"""The texts of /start, /help and /privacy."""

from shadowpost.bots.runtime.retention import Retention
from shadowpost.bots.store.people import Person
from shadowpost.bots.store.sends import DRAFT_TTL_SECONDS
from shadowpost.common.formatting import format_duration

INTRO_TEXT = (
    "I turn a secret message into a few ordinary-looking chat messages, called shadows, and post them in different "
    "channels. Enough of them together, say any 2 of 3, bring it back, and only for the people you sent it to."
)
HELP_TEXT = f"""{INTRO_TEXT}

To send: /send, choose who it is for, give me the message, then press Post.
To receive: I write to you when a secret is ready. Press Collect, then Reveal. You can also forward or paste \
shadows to me, send links to them, or upload a chat export. On Discord, Collect shadow is also in any message's \
Apps menu. For printed cards, which have no key, press Recover without a key when I offer it.

/inbox: secrets waiting for you
/status: what you sent, and who opened it
/retract: take a send down
/circle: groups of people who can open each other's secrets
/vault: secrets that named holders keep for years, and recover together
/route: let me post in a channel that you run
/post: post shadows that you made on your own computer
/join: use an invitation code
/link: use both your Telegram and your Discord account
/privacy: who sees what, and what I store
/forget: erase what I store about you

Keep passwords and seed phrases out of any chat: the shadowpost command splits those on your own computer."""


def render_privacy_notice(
    platform_name: str, retention: Retention, collected_seconds: float, operator: Person | None
) -> str:
    share_duration = format_duration(retention.share_seconds)
    return (
        f"Who sees a secret: the people you send it to. One that you type or reveal here is also seen by "
        f"{platform_name} and by this bot's operator, who holds every circle's key. People who read a channel see "
        "only ordinary text from a bot.\n\n"
        "What I store:\n"
        "Your name, account ids and circles, and the channels that you opted in, until you use /forget.\n"
        "Your circles' keys, encrypted.\n"
        "When and where you posted, which channels refused a post, and who opened it when, for "
        f"{format_duration(retention.history_seconds)}.\n"
        "Of a vault: its name, people and history, until it is closed.\n\n"
        "I never store a secret's text, but at these times I hold enough of its shadows, encrypted, that the operator, "
        "or a thief of my database and master key, could put it together:\n"
        f"From the preview until they are posted or handed over: {format_duration(DRAFT_TTL_SECONDS)} for a "
        f"draft, and {share_duration} at most after that.\n"
        "After posting, only if I cannot rely on fetching any of its posts again, or somebody posted them by hand: "
        f"until all recipients have opened it, or for {share_duration}. Otherwise I hold too few, or none.\n"
        f"From Collect until Reveal, for {format_duration(collected_seconds)} at "
        "most. Shadows that you bring, and any that Collect adds to them: until Reveal or Discard, or for "
        f"{share_duration}.\n"
        "A vault's cards: from when its owner gives the secret until their holders confirm them, and from approvals "
        "until that request ends.\n"
        "I warn before an unopened secret's shadows or record expire. They stay longer if its sender asks, or if I was "
        "down when the warning was due, and the operator's backups can outlast them. While its posts are up, whoever "
        "has the circle's key can open a secret anyway.\n\n"
        "I look for shadows in channels that opted in, and keep none of their other messages."
        f"\n\nReport problems to the operator{f', {operator.name}' if operator else ''}."
    )
