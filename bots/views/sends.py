"""Texts and buttons about a send: its preview, name, status and notifications."""

from collections import Counter
from collections.abc import Callable, Mapping, Sequence

from shadowpost.bots.platforms.base import Button, Message, RemovalResult
from shadowpost.bots.store import Db, availability, circles, outgoing, people, routes, sends, share_groups
from shadowpost.bots.store.circles import Circle, CircleKind
from shadowpost.bots.store.outgoing import Post, PostStatus, ShadowState, StoredShadow
from shadowpost.bots.store.sends import Send, SendState
from shadowpost.bots.views.actions import Action
from shadowpost.bots.views.messages import build_button
from shadowpost.bots.views.routes import list_assignment_risks
from shadowpost.bots.views.send_actions import SendAction
from shadowpost.common.formatting import format_count, format_list, format_timestamp, sanitize_name
from shadowpost.core.shares import SetId

SAMPLE_CHARS = 110
MAX_SAMPLES = 5
DUPLICATE_NAME_CHARS = 15  # leaves room in a button label for the distinguishing suffix
POST_STATUS_LABELS = {
    PostStatus.PRESENT: "Still up",
    PostStatus.DELETED: "Deleted since",
    PostStatus.UNKNOWN: "Could not be checked",
}

type PostStatuses = Mapping[int, PostStatus]
"""Statuses by post id. A post with no entry was just created, and counts as present."""


def build_details_button(send: Send) -> Button:
    return build_button("Details", SendAction.SHOW_STATUS, send.id)


def build_collect_button(send: Send) -> Button:
    return build_button("Collect", SendAction.COLLECT_SHADOWS, send.id)


async def get_send_title(db: Db, send: Send, viewer_id: int | None) -> str:
    circle = await circles.get_circle(db, send.circle_id)
    return circle.get_title(viewer_id) if circle else "a circle that is gone"


async def get_circle_labels(db: Db, person_id: int | None) -> dict[Circle, str]:
    """Map each of the person's circles to a unique label, so that a secret is not sent to the wrong circle."""

    def format_with_owner(circle: Circle) -> str:
        owner = circle.members[0]
        if circle.kind is CircleKind.GROUP:
            suffix = "yours" if owner.id == person_id else f"{sanitize_name(owner.name, DUPLICATE_NAME_CHARS - 3)}'s"
        else:
            suffix = (
                circle.name.removeprefix(circles.PAIR_NAME_PREFIX) if circle.kind is CircleKind.PAIR else "configured"
            )
        return f"{sanitize_name(circle.get_title(person_id), DUPLICATE_NAME_CHARS)} ({suffix})"

    def format_with_id(circle: Circle) -> str:
        return f"{sanitize_name(circle.get_title(person_id), DUPLICATE_NAME_CHARS)} (#{circle.id})"

    own_circles = await circles.list_for_person(db, person_id) if person_id else []
    names = {circle: circle.get_title(person_id) for circle in own_circles if circle.name}
    for format_label in (format_with_owner, format_with_id):
        name_counts = Counter(name.casefold() for name in names.values())
        names = {
            circle: format_label(circle) if name_counts[name.casefold()] > 1 else name for circle, name in names.items()
        }
    return names


async def describe_secret(db: Db, send: Send) -> str:
    """Return the sender's description of `send`, such as "secret for Family of 15 Jan 08:00 UTC"."""
    return f"secret for {await get_send_title(db, send, send.sender_id)} of {format_timestamp(send.created_at)}"


async def build_secret_namer(db: Db, key_id: int, set_id: SetId) -> Callable[[int], str]:
    """Return a function from a viewer's id to the secret's name, such as "a secret from Ada for Family".

    The circle is loaded once, so that notifying all of its members takes linear time.
    """
    circle, send = await circles.find_by_key(db, key_id), await sends.find_by_set_id(db, key_id, set_id)
    sender = await people.get_person(db, send.sender_id) if send else None

    def format_name(viewer_id: int) -> str:
        if key_id == share_groups.NO_KEY_ID:
            return "a secret with no key"
        origin = f" from {'you' if sender.id == viewer_id else sender.name}" if sender else ""
        if not circle or circle.kind is not CircleKind.PAIR:
            return f"a secret{origin} for {circle.name if circle else 'you'}"
        if not sender:
            return f"a secret between you and {circle.get_title(viewer_id)}"
        return f"a secret{origin} for {circle.get_title(viewer_id) if sender.id == viewer_id else 'you'}"

    return format_name


async def get_secret_name(db: Db, key_id: int, set_id: SetId, viewer_id: int) -> str:
    return (await build_secret_namer(db, key_id, set_id))(viewer_id)


def _format_audience(circle: Circle, sender_id: int | None) -> str:
    if circle.has_open_seat:
        return "Only you and the person who accepts your invitation can open it."
    if not (others := [member.name for member in circle.list_other_members(sender_id)]):
        return "Only you can open it: nobody else is in this circle, and people who join later cannot."
    return f"Only {format_list(['you', *others] if sender_id else others)} can open it."


async def render_preview(db: Db, send: Send, circle: Circle) -> tuple[str, bool]:
    """Return the preview's text, and whether every shadow has a route."""
    shadows = await outgoing.list_shadows(db, send.id)
    assignment = [route for shadow in shadows if (route := await routes.get_route(db, shadow.route_id))]
    parts = send.set_id.parts
    parts_note = f" of {parts} messages each" if parts > 1 else ""
    label = (await get_circle_labels(db, send.sender_id)).get(circle) or circle.get_title(send.sender_id)
    lines = [
        f"Preview for {label}: {send.n} shadows{parts_note}. Any {send.k} of {send.n} bring the secret back.",
        _format_audience(circle, send.sender_id),
        "",
    ]
    is_routed = len(assignment) == len(shadows)
    if is_routed:
        for (_, name, platform, topic), shadow_count in Counter(
            (route.channel, route.title, route.channel.platform, route.topic) for route in assignment
        ).items():
            lines.append(
                f"{format_count(shadow_count * parts, 'message')} to {name} ({platform.title()}), about {topic}"
            )
        if risks := list_assignment_risks(assignment, send.k):
            lines += ["", f"Warning: {' '.join(risks)}"]
    else:
        lines.append("There is no route to post on, so I will hand you the shadows to pass on. /route adds a channel.")
    if send.is_presplit:
        lines += ["", "I rewrote your shadows in each channel's topic. The secret was not put together."]
    samples = [shadow.messages[0] for shadow in shadows[:MAX_SAMPLES]]
    lines += ["", "They begin:", *(f"“{_truncate_sample(sample)}…”" for sample in samples)]
    return "\n".join(lines), is_routed


def _truncate_sample(message: str) -> str:
    """Return at most half of `message`: the preview stays in the chat, and must not contain whole shadows."""
    return message[: min(SAMPLE_CHARS, len(message) // 2)].rpartition(" ")[0]


def format_post_location(post: Post) -> str:
    return f"{post.title} ({post.channel.platform.title()}) {post.link}".strip()


def _get_shadow_status(shadow: StoredShadow, posts: Sequence[Post], statuses: PostStatuses) -> PostStatus:
    """Return the worst status among the messages of a posted shadow."""
    post_statuses = {statuses.get(post.id) for post in posts if post.is_part_of(shadow)}
    return next(
        (status for status in (PostStatus.DELETED, PostStatus.UNKNOWN) if status in post_statuses), PostStatus.PRESENT
    )


def format_headline(
    send: Send, shadows: list[StoredShadow], name: str, posts: Sequence[Post], statuses: PostStatuses
) -> str:
    counts = Counter(
        _get_shadow_status(shadow, posts, statuses) for shadow in shadows if shadow.state is ShadowState.POSTED
    )
    present_count, unknown_count, k, n = counts[PostStatus.PRESENT], counts[PostStatus.UNKNOWN], send.k, send.n
    if send.state is SendState.RETRACTED:
        return f"Retracted: the secret for {name}."
    if send.state is SendState.EXPORTED:
        return f"Handed to you for {name}: {n} shadows, of which any {k} bring the secret back."
    if present_count == n:
        return f"Posted for {name}: all {n} shadows are up, and any {k} bring the secret back."
    notes = f" Somebody deleted {counts[PostStatus.DELETED]}." if counts[PostStatus.DELETED] else ""
    notes += f" I could not check {unknown_count}." if unknown_count else ""
    if any(shadow.state in (ShadowState.QUEUED, ShadowState.REROUTING) for shadow in shadows):
        return (
            f"Still posting for {name}: {present_count} of {n} shadows are up, and {k} are needed. "
            f"I keep trying.{notes}"
        )
    if present_count + unknown_count < k:
        conclusion = f"That is NOT enough: {k} are needed."
    elif present_count < k:
        conclusion = f"I cannot tell whether enough remain: {k} are needed."
    else:
        conclusion = f"That is enough, since {k} are needed, with {present_count - k} to spare."
    summary = (
        f"Only {present_count} of {n} shadows are known to be up"
        if unknown_count
        else f"Only {present_count} of {n} shadows are up"
    )
    if counts.total() == n:
        return f"Posted for {name}, but {summary.lower()}. {conclusion}{notes}"
    return f"{summary} for {name}. {conclusion}{notes}"


async def render_send_status(db: Db, send: Send, statuses: PostStatuses) -> Message:
    """Render the receipt, which /status also shows."""
    shadows, posts = await outgoing.list_shadows(db, send.id), await outgoing.list_posts(db, send.id)
    lines = [format_headline(send, shadows, await get_send_title(db, send, send.sender_id), posts, statuses)]
    if send.state is SendState.RETRACTED:
        for post in posts:
            lines.append(
                f"{POST_STATUS_LABELS[statuses.get(post.id, PostStatus.PRESENT)]}: {format_post_location(post)}"
            )
    elif send.state is not SendState.EXPORTED:
        for shadow in shadows:
            lines += _format_shadow_lines(
                send, shadow, [post for post in posts if post.shadow_id == shadow.id], statuses
            )
    openings = (await sends.get_openings(db, send.id)).values()
    lines += [f"Opened by {name} on {format_timestamp(opened_at)}." for name, opened_at in openings] or [
        "Nobody has opened it here yet."
    ]

    buttons = []
    stored_states = {shadow.state for shadow in shadows if shadow.messages}
    if ShadowState.FAILED in stored_states:
        buttons += [
            build_button("Choose another route", SendAction.SHOW_ROUTE_CHOICES, send.id),
            build_button("Try the rest again", SendAction.RESUME_SEND, send.id),
            build_button("Give me the rest", SendAction.EXPORT_SHADOWS, send.id),
        ]
    if ShadowState.UNSENT in stored_states:
        buttons.append(build_button("Give me the shadows", SendAction.EXPORT_SHADOWS, send.id))
    circle = await circles.get_circle(db, send.circle_id)
    if circle and circle.kind is CircleKind.PAIR and circle.has_open_seat and send.state is not SendState.RETRACTED:
        buttons.append(build_button("New invitation", Action.INVITE_MEMBER, circle.id))
    if await availability.is_collectable(db, send):
        buttons.append(build_button("Open it myself", SendAction.COLLECT_SHADOWS, send.id))
    if posts or send.is_in_progress:
        buttons.append(build_button("Retract", SendAction.RETRACT_SEND, send.id))
    return Message("\n".join(lines), buttons)


def _format_shadow_lines(send: Send, shadow: StoredShadow, posts: list[Post], statuses: PostStatuses) -> list[str]:
    current = [post for post in posts if post.text_version == shadow.text_version]
    parts = send.set_id.parts
    if shadow.state is ShadowState.POSTED and current:
        line = format_post_location(current[0]) + (
            f" and {format_count(parts - 1, 'more message')}" if parts > 1 else ""
        )
        line += f" (rewritten because {shadow.cause})" if shadow.cause else ""
        match _get_shadow_status(shadow, current, statuses):
            case PostStatus.DELETED:
                line = f"{'deleted, wholly or in part,' if parts > 1 else 'deleted'} from {line}"
            case PostStatus.UNKNOWN:
                line = f"could not be checked in {line}"
    else:
        line = f"not posted, because {shadow.cause}" if shadow.state is ShadowState.FAILED else "waiting"
        line += (
            f"; {len(current)} of its {parts} messages were posted, from {format_post_location(current[0])}"
            if current
            else ""
        )
    stale_posts = [post for post in posts if post not in current and statuses.get(post.id) is not PostStatus.DELETED]
    stale_lines = (
        [
            f"Left from an earlier try: {format_count(len(stale_posts), 'message')}, from "
            f"{format_post_location(stale_posts[0])}"
        ]
        if stale_posts
        else []
    )
    return [f"Shadow {shadow.number}: {line}", *stale_lines]


async def render_retraction(
    db: Db, send: Send, removals: dict[Post, RemovalResult | None], *, has_revoked_invitation: bool
) -> Message:
    """Render the result of retracting `send`. `removals` has None for each post that may remain."""
    counts = Counter(removals.values())
    remaining_posts = [post for post, removal in removals.items() if not removal]
    lines = [f"Retracted. I deleted {counts[RemovalResult.DELETED]} of {format_count(len(removals), 'post')}."]
    if overwritten_count := counts[RemovalResult.OVERWRITTEN]:
        lines.append(
            f"I erased the text of {format_count(overwritten_count, 'post')} that the platform would not delete."
        )
    if remaining_posts:
        lines.append("These remain, because the platform would not delete them. A channel's admin can delete them:")
        lines += map(format_post_location, remaining_posts)
        is_recoverable = len({post.shadow_id for post in remaining_posts}) >= send.k
        lines.append(f"They {'may still be' if is_recoverable else 'are not'} enough to bring the secret back.")
    if has_revoked_invitation:
        lines.append("Its invitation no longer works.")
    if send.state is SendState.EXPORTED:
        lines.append("What you posted or passed on yourself remains.")
    if any(shadow.has_unanswered_attempt for shadow in await outgoing.list_shadows(db, send.id)):
        lines.append("A platform left a request unanswered, so there may be an extra copy that I cannot find.")
    if names := [name for name, _ in (await sends.get_openings(db, send.id)).values()]:
        lines.append(f"It was already opened by {format_list(names)}.")
    return Message(
        "\n".join(lines), [build_button("Try again", SendAction.RETRACT_SEND, send.id, 1)] if remaining_posts else []
    )


def render_ready_notice(send: Send, secret_name: str) -> Message:
    return Message(f"There is {secret_name}, and enough of its shadows are up.", [build_collect_button(send)])


async def render_opened_notice(db: Db, send: Send, recipient_name: str) -> Message:
    title = await get_send_title(db, send, send.sender_id)
    circle_note = "" if title == recipient_name else f" for {title}"  # a pair's title is the recipient's name
    text = f"{recipient_name} opened your secret{circle_note} on {format_timestamp(db.now())}."
    return Message(text, [build_details_button(send)])


async def render_collect_failure_notice(db: Db, send: Send, recipient_name: str) -> Message:
    text = (
        f"{recipient_name} could not collect your {await describe_secret(db, send)}: I cannot fetch enough of its "
        "posts. Pass them on yourself, or send it again."
    )
    return Message(text, [build_details_button(send)])
