import asyncio

import pytest

from shadowpost.bots.platforms.base import FormEvent, MessageEvent, PermanentError
from shadowpost.bots.store.shares import parse_set_id
from shadowpost.common.errors import UnavailableError
from shadowpost.core.key_file import KeyFile
from tests.fakes.platform import create_upload, extract_code


async def test_send_uses_distinct_carriers_and_round_trips(harness, platform):
    ada, bo = harness.add_member("Ada", platform), harness.add_member("Bo", platform)
    harness.add_routes(5)
    await harness.start()
    preview = await ada.create_draft("meet at noon")
    assert "Any 3 of 5" in preview
    assert "Only you and Bo can open it" in preview
    assert not harness.posts
    receipt = await ada.press_button("Post")
    assert len({post.account for post in harness.posts}) == len({post.chat.title for post in harness.posts}) == 5
    topics = {route["title"]: route["topic"] for route in harness.routes}
    assert all(topics[post.chat.title] in post.text and post.link in receipt for post in harness.posts)
    assert "meet at noon" not in ada.screen_text
    assert "2 of 3" in await bo.forward_posts(*harness.posts[:2])
    assert not bo.find_button("Reveal")
    await bo.forward_posts(harness.posts[4])
    assert "meet at noon" not in bo.screen_text
    assert await bo.reveal_secret() == b"meet at noon"
    assert "Bo opened your secret for Home on 15 Jan 08:00 UTC" in ada.last_message.text
    assert "Opened by Bo" in await ada.run_command("status")


@pytest.mark.parametrize("other", ["telegram", "discord"])
async def test_first_send_takes_six_actions_and_receiving_three(harness, platform, other):
    ada, eve = harness.create_user("Ada", platform), harness.create_user("Eve", other)
    harness.add_routes(3)
    await harness.start()
    await ada.run_command("join", harness.service.claim_code)
    assert "and this bot's operator" in await ada.press_button("Send a secret")
    await ada.press_button("One person")
    await ada.fill_form("first")
    invitation = await ada.press_button("Post")
    assert ada.action_count + 1 <= 6  # and passing the invitation on
    await eve.run_command("start" if other == "telegram" else "join", extract_code(invitation))
    assert await eve.reveal_secret() == b"first"
    assert eve.action_count + (other == "discord") <= 3  # and the install link


async def test_send_without_route_exports_shadows(harness, platform):
    ada, eve = harness.add_member("Ada", platform), harness.create_user("Eve")
    await harness.start()
    assert "no route" in await ada.create_draft("by hand", "One person")
    assert not ada.find_button("Post")
    response = await ada.press_button("Give me the shadows")
    shadows = [message.text for message in ada.history if message.text.startswith("Talking of")]
    assert len(shadows) == 3
    assert harness.count_stored_rows() == 0
    await eve.run_command("join", extract_code(response))
    await eve.send_text(*shadows[1:])
    assert await eve.reveal_secret() == b"by hand"
    assert "Eve opened" in ada.last_message.text


async def test_export_of_long_secret_is_a_file(app):
    secret = bytes(range(256)) * 2
    await app.bo.create_draft(secret)
    await app.bo.press_button("Give me the shadows")
    await app.ada.upload_file("shadows.txt", app.bo.last_message.file.data)
    assert await app.ada.reveal_secret() == secret


async def test_largest_secret_in_32_shadows_fits_message_limits(harness):
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo")
    for channel, route in zip(harness.add_routes(32), harness.routes, strict=True):
        route["title"] = channel.title + "😀" * 40
    await harness.start()
    secret = bytes(range(256)) * 16
    assert "messages each" in await ada.create_draft(secret, numbers="30 of 32")
    await ada.press_button("Post")
    assert all(f"Shadow {number}: room" in ada.screen_text for number in range(1, 33))
    assert await bo.collect_secret() == secret


async def test_rewrite_changes_text_and_posts_previewed_text(app):
    first = await app.ada.create_draft("again")
    second = await app.ada.press_button("Rewrite")
    assert first.split("They begin")[1] != second.split("They begin")[1]
    await app.ada.press_button("Post")
    assert all(post.text[:40] in second and post.text not in second for post in app.posts)
    assert await app.bo.collect_secret() == b"again"


async def test_changing_k_and_n_replaces_draft(app):
    await app.ada.create_draft("more")
    await app.ada.press_button("Change the numbers")
    assert "Any 3 of 5" in await app.ada.press_button("3 of 5")
    await app.ada.press_button("Post")
    assert len(app.posts) == 5
    assert app.query("SELECT count(*) FROM sends") == [1]
    assert await app.bo.collect_secret() == b"more"


async def test_cancel_deletes_draft_and_its_pair(app):
    await app.ada.create_draft("never mind", "One person")
    post = app.ada.find_button("Post")[0]
    await app.ada.press_button("Cancel")
    assert app.count_stored_rows() == 0
    assert app.query("SELECT name FROM circles") == ["Home"]
    assert "expired or was cancelled" in await app.ada.press_action(post)


async def test_draft_is_confirmed_once_and_only_by_sender(app):
    await app.ada.create_draft("once")
    post = app.ada.find_button("Post")[0]
    assert "expired" in await app.bo.press_action(post)
    assert "already confirmed" in "".join(await asyncio.gather(app.ada.press_action(post), app.ada.press_action(post)))
    assert len(app.posts) == 3


async def test_draft_expires_after_one_hour(app):
    await app.ada.create_draft("late")
    await app.advance_clock(3601)
    assert "expired" in await app.ada.press_button("Post")
    assert not app.posts


async def test_draft_and_pending_form_survive_restart(app):
    await app.ada.run_command("send")
    await app.ada.press_button("Home")
    await app.restart()
    await app.ada.fill_form("persisted")
    assert "persisted" not in app.ada.screen_text
    await app.restart()
    await app.ada.press_button("Post")
    assert await app.bo.collect_secret() == b"persisted"


async def test_member_removed_after_preview_cannot_decode_posts(app):
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club", eve, app.bo)
    old = KeyFile.parse(await eve.export_key_file("Club"))
    await app.bo.create_draft("not for Eve", "Club")
    await app.ada.remove_member("Eve", "Club")
    assert "members have changed" in await app.bo.press_button("Post")
    assert not app.posts
    await app.bo.press_button("Post")
    assert not (await app.engine.scan_text("\n".join(post.text for post in app.posts), old.keys)).messages
    assert await app.ada.collect_secret() == b"not for Eve"


@pytest.mark.parametrize("label", ["Post", "Give me the shadows"])
async def test_replayed_press_does_not_confirm_for_member_added_after_preview(app, label):
    """Telegram replays a press after a crash, and Try again repeats one whose response was not delivered."""
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club", app.bo)
    await app.bo.create_draft("for Ada alone", "Club")
    pressed = app.bo.find_button(label)[0]
    await eve.run_command("join", await app.ada.create_invitation("Club"))
    for _ in range(2):
        response = await app.bo.press_action(pressed)
    assert app.query("SELECT state FROM sends") == ["draft"]
    assert "Only you, Ada and Eve can open it" in response


@pytest.mark.parametrize(
    ("texts", "event_fields", "cause"),
    [
        (["a" * 3000, "b" * 500], {}, "several pieces"),
        (["a" * 4096, "b"], {}, "longer than 4,096 bytes"),
        (["password"], {"is_formatted": True}, "formatting"),
        (["half \ud83d"], {}, "half of a character"),
    ],
)
async def test_ambiguous_secret_is_deleted_rejected_and_requested_again(app, texts, event_fields, cause):
    await app.ada.run_command("send")
    await app.ada.press_button("Home")
    assert cause in await app.ada.send_text(*texts, **event_fields)
    assert texts[0] not in app.ada.screen_text
    assert app.count_stored_rows() == 0
    assert "Preview" in await app.ada.fill_form(b"**password**")


async def test_message_without_text_or_file_is_rejected_as_secret(app):
    await app.ada.press_action("to:1:0:0")
    assert "cannot read that kind of message" in await app.ada.send_text("", is_formatted=True)


@pytest.mark.parametrize(
    ("text", "uploads", "cause"),
    [
        ("", [], "empty"),
        ("x", [create_upload("f", b"y")], "both text and a file"),
        ("", [create_upload("f", b"", 10**9)], "longer"),
    ],
)
async def test_invalid_form_can_be_retried(app, text, uploads, cause):
    await app.bo.run_command("send")
    await app.bo.press_button("Home")
    assert cause in await app.bo.dispatch_events(FormEvent(app.bo.form.action, text, uploads))
    await app.bo.press_button("Try again")
    assert "Preview" in await app.bo.fill_form("fine")


async def test_secret_in_command_argument_is_deleted(app):
    assert "next step" in await app.ada.run_command("send", "hunter2")
    assert "hunter2" not in app.ada.screen_text


async def test_send_command_rejects_k_above_n(app):
    assert "5 of 3 is not possible" in await app.ada.run_command("send", "5 of 3")


async def test_user_is_told_when_secret_message_cannot_be_deleted(app):
    app.platforms.inject_fault("delete_message", PermanentError())
    assert "delete it yourself" in await app.ada.create_draft("stuck")


async def test_secret_form_recovers_forwarded_shadows(app):
    await app.bo.send_secret("theirs")
    await app.ada.run_command("send")
    await app.ada.press_button("Home")
    await app.ada.forward_posts(*app.posts)
    assert await app.ada.reveal_secret() == b"theirs"


async def test_secret_form_accepts_forwarded_plain_text(app):
    await app.ada.run_command("send")
    await app.ada.press_button("Home")
    assert "Preview" in await app.ada.send_text("from my saved messages", is_forwarded=True)


async def test_preview_lists_assignment_risks(harness):
    ada = harness.add_member("Ada")
    harness.add_routes(1)
    await harness.start()
    preview = await ada.create_draft("thin")
    for expected in ("3 messages to room0", "room0 alone holds enough", "If room0 is lost", "nobody else is in this"):
        assert expected in preview


async def test_full_engine_queue_reports_busy_and_acknowledges_every_event(harness):
    harness.limits |= {"engine_jobs": 1, "engine_queue": 1}
    people = [harness.add_member(f"P{number}", "discord") for number in range(3)]
    await harness.start()
    for person in people:
        await person.run_command("send")
        await person.press_button("Home")
    harness.engine.unblocked.clear()
    done, pending = await asyncio.wait(
        [person.emit_event(FormEvent(person.form.action, "hello")) for person in people],
        return_when=asyncio.FIRST_COMPLETED,
    )
    assert (len(done), len(pending)) == (1, 2)
    assert all(responder.is_acknowledged for person in people for responder in person.responders)
    harness.engine.unblocked.set()
    await harness.advance_clock()
    assert sorted("busy" in person.last_message.text for person in people) == [False, False, True]


async def test_progress_is_shown_during_split(app, monkeypatch):
    monkeypatch.setattr("shadowpost.bots.handlers.context.PROGRESS_INTERVAL_SECONDS", 0.001)
    await app.ada.run_command("send")
    await app.ada.press_button("Home")
    app.engine.unblocked.clear()
    app.platforms.fault_hook = lambda method, when: (
        (method, when) == ("edit_message", "after") and app.engine.unblocked.set()
    )
    assert "Writing the shadows… 50%" in await app.ada.dispatch_events(
        MessageEvent("slow", message_ref=app.ada.add_own_message("slow"))
    )
    assert "Writing" not in app.ada.screen_text


async def test_unavailable_engine_keeps_draft(app, monkeypatch):
    async def raise_unavailable(*_, **__):
        raise UnavailableError("No answer from https://internal.example.")

    await app.bo.create_draft("kept")
    with monkeypatch.context() as patch:
        patch.setattr(app.engine, "rewrite_shadow", raise_unavailable)
        response = await app.bo.press_button("Rewrite")
    assert "not available" in response
    assert "internal" not in response
    await app.bo.press_button("Try again")
    await app.bo.press_button("Post")
    assert await app.ada.collect_secret() == b"kept"


async def test_rate_limits_are_per_person_and_reset(harness):
    harness.limits |= {"actions_per_minute": 8, "sends_per_hour": 1}
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo")
    await harness.start()
    await ada.create_draft("one")
    assert "too many secrets" in await ada.create_draft("number two")
    assert "number two" not in ada.screen_text
    responses = [await ada.run_command("help") for _ in range(10)]
    assert "too many requests" in responses[2]
    assert responses[-1] == ""
    assert "Preview" in await bo.create_draft("unaffected")
    await harness.advance_clock(3600)
    assert "Preview" in await ada.create_draft("later")


async def test_secrets_of_one_size_class_have_equal_stored_size(app):
    for secret in "1234", "hunter2", "Tr0ub4dor&3-xkcd":
        await app.ada.create_draft(secret)
    assert len({parse_set_id(text).body_bytes for text in app.query("SELECT set_id FROM sends")}) == 1
