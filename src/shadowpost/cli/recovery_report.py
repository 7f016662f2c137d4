"""The progress lines, warnings and errors of `shadowpost recover`."""

from collections.abc import Sequence

from shadowpost.cli.output import print_notice
from shadowpost.common.errors import RecoveryError, TooFewSharesError, UnavailableError
from shadowpost.common.formatting import format_count
from shadowpost.core.results import DecodeFailure, FailureReason, ScanResult
from shadowpost.core.share_groups import ShareGroup

MAX_LISTED = 10

_REASON_TEXTS = {
    FailureReason.WRONG_KEY: "it was written under another key, or a word was changed",
    FailureReason.CUT_OFF: "it is cut off; copy the whole message",
    FailureReason.EDITED: "it was edited; copy the original message",
}


def report_damage(scan: ScanResult, has_key: bool) -> None:
    repaired = dict.fromkeys(message.prefix for message in scan.messages if message.is_repaired)
    _print_warnings([f"Repaired {_quote_prefix(prefix)}." for prefix in repaired], "were repaired")
    # A reply's preview is a truncated copy of a message, so its failure is ignored if the message was decoded.
    decoded_prefixes = {message.prefix for message in scan.messages}
    failures = [failure for failure in dict.fromkeys(scan.failures) if failure.prefix not in decoded_prefixes]
    _print_warnings(
        [
            f"Cannot read {_quote_prefix(failure.prefix)}: {_describe_failure(failure, has_key)}."
            for failure in failures
        ],
        "cannot be read",
    )


def report_keyless(prefixes: Sequence[str]) -> None:
    _print_warnings(
        [f"Ignored {_quote_prefix(prefix)}: it was written without a key." for prefix in prefixes], "have no key"
    )


def report_invalid_shares(prefixes: Sequence[str]) -> None:
    lines = [
        f"Left out {_quote_prefix(prefix)}: it disagrees with the others; it may be forged." for prefix in prefixes
    ]
    _print_warnings(lines, "were left out")


def report_other_secrets(others: Sequence[ShareGroup]) -> None:
    _print_warnings(
        [f"Also found another secret: {describe_group(group)}" for group in others], "other secrets were found"
    )


def print_choices(recoverable: Sequence[ShareGroup]) -> None:
    print_notice(f"These shadows hold {len(recoverable)} secrets:")
    for number, group in enumerate(recoverable, 1):
        print_notice(f"  {number}. {describe_group(group)}")


def describe_group(group: ShareGroup) -> str:
    return f"{format_shadow_count(group)}, among them {_quote_prefix(group.messages[0].prefix)}"


def format_shadow_count(group: ShareGroup) -> str:
    shadows = f"{group.shadow_count} of {group.threshold} shadows"
    if group.shadow_count > group.threshold:
        shadows = f"{group.shadow_count} shadows ({group.threshold} needed)"
    if group.set_id.parts == 1 or group.is_recoverable:
        return shadows
    return f"{shadows} ({format_count(len(group.messages), 'message')} so far; each shadow has {group.set_id.parts})"


def format_progress(groups: Sequence[ShareGroup], last_scan: ScanResult) -> str:
    """Return the status line to show after a paste."""
    notes = [] if last_scan.messages or last_scan.failures else ["No whole shadow in that."]
    counts = [
        f"Have {format_shadow_count(group)}{' of another secret' if index else ''}."
        for index, group in enumerate(groups)
    ]
    return " ".join(notes + counts[:MAX_LISTED]) or "Have no shadows yet."


def build_too_few_error(
    best_group: ShareGroup | None, failures: Sequence[DecodeFailure], has_key: bool
) -> RecoveryError:
    if best_group:
        whole = "whole " if best_group.set_id.parts > 1 else ""
        return TooFewSharesError(
            f"Not recovered: found {format_shadow_count(best_group)}.",
            f"Add {format_count(best_group.threshold - best_group.shadow_count, f'more {whole}shadow')}.",
        )
    if not has_key:
        hint = "No key was given. If the sender has one, pass it with --key-file."
    elif any(failure.reason is FailureReason.WRONG_KEY for failure in failures):
        hint = "Check that this is the key that the sender used."
    else:
        hint = "Copy whole messages. If the sender used a custom topic, ask for their exported key file."
    return TooFewSharesError("Not recovered: found 0 shadows, and at least 2 are needed.", hint)


def build_keyless_error(has_key: bool) -> RecoveryError:
    advice = "none that opens with your key" if has_key else "no key was given"
    return RecoveryError(
        f"Not recovered: found keyless shadows, which anybody could have written, and {advice}.",
        "If you expect keyless shadows, such as a vault's cards, add --no-key. "
        + ("Otherwise do not trust them." if has_key else "Otherwise pass the sender's key with --key-file."),
    )


def build_unused_key_error() -> RecoveryError:
    return RecoveryError(
        "Not recovered: found no keyless shadows, and with --no-key the key file's key is not used.",
        "To read shadows that were written with that key, leave out --no-key.",
    )


def build_unreadable_card_error(has_key: bool) -> RecoveryError:
    advice = "check that this is the right one" if has_key else "pass it with --key-file"
    return TooFewSharesError(
        "Not recovered: found a card's instructions, but no shadow that opens.",
        f"If the card says that it needs a key, {advice}. Include all the text above the card's dividing line.",
    )


def build_no_model_error(error: UnavailableError, has_key: bool) -> UnavailableError:
    advice = "check the key" if has_key else "pass their key, if they have one, with --key-file"
    return UnavailableError(
        error.message,
        f"{error.hint} Durable shadows need no model, but none was found. If yours are durable, {advice}.",
    )


def _describe_failure(failure: DecodeFailure, has_key: bool) -> str:
    return (
        "it needs a key" if failure.reason is FailureReason.WRONG_KEY and not has_key else _REASON_TEXTS[failure.reason]
    )


def _quote_prefix(prefix: str) -> str:
    return f'"{" ".join(prefix.split())}..."'


def _print_warnings(lines: Sequence[str], overflow_text: str) -> None:
    for line in lines[:MAX_LISTED]:
        print_notice(line, "yellow")
    if len(lines) > MAX_LISTED:
        print_notice(f"{len(lines) - MAX_LISTED:,} more {overflow_text}.", "yellow")
