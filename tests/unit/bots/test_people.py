import asyncio
from unittest.mock import Mock

import pytest

from shadowpost import bags
from shadowpost.bots.handlers.dispatcher import BUTTON_HANDLERS, COMMAND_HANDLERS
from shadowpost.bots.store import circles
from shadowpost.core.key_file import KeyFile
from tests.fakes.platform import extract_code
from tests.support.custom_bag import POSTS, WORDS
from tests.support.vault_driver import DAY


async def test_claim_code_makes_exactly_one_operator(harness, platform):
    ada, eve = harness.create_user("Ada", platform), harness.create_user("Eve", platform)
    await harness.start()
    code = harness.service.claim_code
    assert any(code in line for line in harness.console_lines)
    assert "invitation only" in await ada.run_command("start")
    assert "wrong, used or expired" in await eve.run_command("join", "A" * 16)
    await asyncio.gather(ada.run_command("join", code), eve.run_command("join", code))
    assert ("operator" in ada.screen_text) != ("operator" in eve.screen_text)
    await harness.restart()
    assert harness.service.claim_code is None
    assert harness.query("SELECT count(*) FROM people") == [1]


async def test_unauthorized_user_is_denied_every_command_and_button(app):
    await app.ada.send_secret("private")
    await app.ada.create_draft("private too")
    eve = app.create_user("Eve")
    before = app.query("SELECT count(*) FROM people UNION ALL SELECT count(*) FROM sends"), app.count_stored_rows()
    for name in COMMAND_HANDLERS.keys() - {"privacy", "forget", "join"}:
        assert "invitation only" in await eve.run_command(name)
    for verb in BUTTON_HANDLERS:
        for parts in ("", ":1", ":1:1", ":1:1:1"):
            await eve.press_action(verb + parts)
    assert "invitation only" in await eve.forward_posts(*app.posts)
    assert not [word for word in ("Ada", "Home", "room0") if word in eve.screen_text]
    assert (
        app.query("SELECT count(*) FROM people UNION ALL SELECT count(*) FROM sends"),
        app.count_stored_rows(),
    ) == before


async def test_forged_buttons_expose_nothing_of_another_circle(app):
    eve = app.create_user("Eve")
    await app.ada.send_secret("private")
    await app.ada.create_draft("private too")
    await app.bo.create_circle("Club", eve)
    for verb in BUTTON_HANDLERS.keys() - {"forget", "leave"}:
        for parts in (":1", ":2", ":1:1", ":2:1:1", ":1:all:0", ":x", ":" + "9" * 40):
            await eve.press_action(verb + parts)
    assert not [word for word in ("Ada", "Home", "room0", "private") if word in eve.screen_text]
    assert len(app.posts) == 3
    assert await app.bo.collect_secret() == b"private"


@pytest.mark.parametrize(
    "format_code",
    [str.lower, lambda code: f" {code[:8]} - {code[8:]}\n", lambda code: f"https://t.me/bot?start={code}"],
)
async def test_invitation_code_works_once_in_any_format(app, format_code):
    eve, fay = app.create_user("Eve", "discord"), app.create_user("Fay")
    await app.ada.create_circle("Club")
    code = await app.ada.create_invitation("Club")
    assert code.encode() not in app.read_disk_bytes()
    assert "still good" in await app.ada.run_command("start", code)
    assert "joined Club" in await eve.send_text(format_code(code))
    assert "Eve (Discord) joined Club" in app.ada.last_message.text
    assert "used or expired" in await fay.run_command("join", format_code(code))


async def test_invitation_expires_after_seven_days(app):
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club")
    expired_code = await app.ada.create_invitation("Club")
    await app.advance_clock(7 * DAY)
    assert "expired" in await eve.run_command("join", expired_code)


async def test_withdrawn_invitation_is_rejected(app):
    eve = app.create_user("Eve")
    await app.ada.create_circle("Club")
    await app.ada.create_invitation("Club")
    await app.advance_clock(7 * DAY)  # an expired invitation is not counted
    code = await app.ada.create_invitation("Club")
    assert "1 invitation not yet used" in await app.ada.open_circle("Club")
    await app.ada.press_button("Withdraw")
    assert "expired" in await eve.run_command("join", code)


async def test_join_with_malformed_code_states_code_length(app):
    assert "16 letters" in await app.create_user("Eve").run_command("join", "ABC")


async def test_pair_invitation_can_be_replaced_until_accepted(app):
    eve = app.create_user("Eve")
    await app.ada.create_draft("for one", "One person")
    lost = extract_code(await app.ada.press_button("Post"))
    new = app.ada.find_button("New invitation")[0]
    code = extract_code(await app.ada.press_button("New invitation"))
    assert "expired" in await eve.run_command("join", lost)
    await eve.run_command("join", code)
    assert await eve.reveal_secret() == b"for one"
    assert "has been accepted" in await app.ada.press_action(new)
    await app.promote_guest(eve)
    await eve.send_secret("an answer", "Ada")
    assert await app.ada.collect_secret() == b"an answer"


async def test_membership_changes_limit_access_to_own_key_period(app):
    eve, fay = app.create_user("Eve"), app.create_user("Fay", "discord")
    await app.ada.create_circle("Club", app.bo, eve)
    await app.ada.send_secret("early", "Club")
    early = app.posts[:]
    await eve.forward_posts(early[0])
    await fay.run_command("join", await app.ada.create_invitation("Club"))
    assert await fay.forward_posts(*early) == await fay.send_text("Lovely weather.")
    assert "Nothing is waiting" in await fay.run_command("inbox")

    await app.ada.remove_member("Eve", "Club")
    assert "removed you from Club" in eve.last_message.text
    assert "no longer hold" in await eve.press_button("Collect")
    assert "no shadows" in await eve.forward_posts(*early)

    await app.ada.send_secret("late", "Club")
    assert "no shadows" in await eve.forward_posts(*app.posts[3:])
    assert await fay.collect_secret() == b"late"
    await app.bo.forward_posts(*early)
    assert await app.bo.reveal_secret() == b"early"
    assert [len(KeyFile.parse(await person.export_key_file("Club")).keys) for person in (app.ada, fay)] == [5, 2]


async def test_circle_ownership_passes_on_until_circle_is_empty(app):
    await app.ada.create_circle("Club", app.bo)
    await app.ada.open_circle("Club")
    invite = app.ada.find_button("Invite")[0]
    assert "Only the circle's owner" in await app.bo.press_action(invite)
    await app.ada.press_button("Leave")
    await app.ada.press_button("Yes, leave")
    assert "You are its owner now" in app.bo.last_message.text
    assert "invites you" in await app.bo.press_action(invite)
    await app.bo.open_circle("Club")
    assert "erased for good" in await app.bo.press_button("Leave")
    await app.bo.press_button("Yes, leave")
    assert app.query("SELECT DISTINCT circle_id FROM keys") == [1]


async def test_circle_name_is_validated_and_sanitized(app):
    await app.ada.run_command("circle")
    await app.ada.press_button("New circle")
    assert "1 to 32" in await app.ada.fill_form("x" * 33)
    assert "already in a circle" in await app.ada.fill_form("home")
    assert "Circle: a b: c'; --\n" in await app.ada.fill_form("a\n\u202eb: c'; --")


async def test_recipient_menu_is_paginated(app):
    for number in range(20):
        await app.ada.press_action("newcircle")
        await app.ada.fill_form(f"C{number}")
    await app.ada.run_command("send")
    await app.ada.press_button("More")
    await app.ada.press_button("C19")
    assert "Preview for C19" in await app.ada.fill_form("paged")


async def test_exported_key_file_has_custom_bags_opens_posts_and_expires(app):
    bag = bags.save_bag(bags.build_bag("bees", WORDS, POSTS), app.config.topics_folder)
    await app.ada.send_secret("offline")
    exported = KeyFile.parse(await app.bo.export_key_file())
    assert exported.bags == (bag,)
    assert len((await app.engine.scan_text("\n".join(post.text for post in app.posts), exported.keys)).messages) == 3
    await app.advance_clock(300)
    assert not [message for message, _ in app.bo.screen.values() if message.file]


@pytest.mark.parametrize("outcome", ["refused", "timed out"])
async def test_link_code_grants_nothing_without_creator_approval(app, outcome):
    thief = app.create_user("Ada", "discord")
    app.ada.blocks_direct_messages = True
    code = extract_code(await app.ada.run_command("link"))
    await thief.run_command("join", code)
    await thief.press_button("That is me")
    assert "used or expired" in await app.create_user("Second", "discord").run_command("join", code)
    assert f"Ada on Discord (id {thief.user.id}) has used your link code" in await app.ada.run_command("link")
    approval = app.ada.find_button("Yes, link my account")[0]
    assert "invitation only" in await thief.press_action(approval)
    assert "timed out or was answered" in await app.bo.press_action(approval)
    assert "timed out or was answered" in await app.ada.press_action("approvelink:1")
    await (app.ada.press_button("No") if outcome == "refused" else app.advance_clock(600))
    assert "timed out or was answered" in await app.ada.press_action(approval)
    assert "invitation only" in await thief.run_command("inbox")


async def test_command_in_channel_is_deleted(app):
    for name, argument in ("inbox", ""), ("join", "ABCDEFGHJKMNPQRS"):
        await app.ada.run_command(name, argument, channel=app.channels[0])
        assert f"/{name} {argument}" not in [message.text for message, _ in app.ada.screen.values()]


async def test_renamed_bots_keep_routes_posts_and_pending_deletions(harness):
    ada = harness.add_member("Ada")
    await harness.start()
    await ada.run_command("route", channel=harness.add_channel("music", admin=ada))
    await ada.press_button("Opt in for Home")
    await ada.send_secret("on show")
    await ada.run_command("status")
    await ada.press_button("Open it myself")
    assert await ada.reveal_secret() == b"on show"
    harness.bots[0]["name"], harness.bots[1]["name"], ada.bot_name = "discord", "telegram", "discord"
    await harness.restart()
    await harness.advance_clock(300)
    assert "on show" not in ada.screen_text
    assert "deleted 3 of 3" in await ada.press_action("retract:1:1")
    assert "all 3 shadows are up" in await ada.send_secret("again")


async def test_linked_accounts_share_collected_shadows_until_unlinked(app):
    other = app.create_user("Ada too", "discord")
    await app.bo.create_circle("Club", other)
    await app.bo.send_secret("both", "Club")
    code = extract_code(await app.ada.run_command("link"))
    assert "not on Telegram" in await app.create_user("Eve").run_command("join", code)
    assert "not an invitation" in await other.run_command("join", code)
    assert "no shadows" in await app.ada.forward_posts(app.posts[0])
    await other.press_button("That is me")
    await app.ada.press_button("Yes, link my account")
    assert "1 of 2" in await app.ada.forward_posts(app.posts[0])
    assert "2 of 2" in await other.forward_posts(app.posts[1])
    assert await other.reveal_secret() == b"both"
    await app.restart()
    await app.ada.run_command("link")
    await app.ada.press_button("Unlink Discord")
    assert "invitation only" in await other.run_command("inbox")
    assert "Members: Bo (owner) and Ada" in await app.ada.open_circle("Club")


async def test_forget_erases_person_from_disk_and_keeps_sent_secrets(app):
    eve = app.create_user("Evangeline", "discord")
    eve.user = type(eve.user)(eve.user.platform, "987654321987", eve.user.name)
    app.platforms.users[eve.user.id] = eve
    channel = app.add_channel("hers", "discord", eve, description="cooking")
    await app.ada.create_circle("Club", eve)
    await app.promote_guest(eve)
    await eve.run_command("route", channel=channel)
    await eve.press_button("Opt in for Club")
    await eve.send_secret("parting", "Club")
    await eve.create_draft("unsent", "One person")
    assert "/forget" in await eve.run_command("privacy")
    assert b"Evangeline" in app.read_disk_bytes()
    await eve.run_command("forget")
    assert await eve.press_button("Yes, erase") == "Erased."
    assert b"Evangeline" not in app.read_disk_bytes()
    assert eve.user.id.encode() not in app.read_disk_bytes()
    assert not app.platforms.webhooks
    assert "invitation only" in await eve.run_command("send")
    assert await app.ada.collect_secret() == b"parting"


async def test_forget_by_operator_issues_new_claim_code(harness):
    ada = harness.create_user("Ada")
    await harness.start()
    first = harness.service.claim_code
    await ada.send_text(first)
    await ada.run_command("forget")
    await ada.press_button("Yes, erase")
    assert harness.service.claim_code not in (None, first)


async def test_removal_from_config_revokes_access_reversibly(app):
    await app.ada.send_secret("before")
    before = app.posts[:]
    entry = app.people.pop()
    await app.restart()
    assert "invitation only" in await app.bo.forward_posts(*before)
    await app.ada.send_secret("meanwhile")
    app.people.append(entry)
    await app.restart()
    assert "no shadows" in await app.bo.forward_posts(*app.posts[3:])
    await app.bo.forward_posts(*before)
    assert await app.bo.reveal_secret() == b"before"
    keys = app.query("SELECT count(*) FROM keys")
    await app.restart()
    assert app.query("SELECT count(*) FROM keys") == keys


async def test_changed_account_id_in_config_revokes_old_account(app):
    wrong, right = app.create_user("Wrong", "discord"), app.create_user("Right", "discord")
    for account in (wrong, right):
        app.people[0]["discord"] = account.user.id
        await app.restart()
        assert "Hello, Ada" in await account.run_command("start")
    assert "invitation only" in await wrong.run_command("start")
    del app.people[0]["discord"]
    await app.restart()
    assert "invitation only" in await right.run_command("start")


async def test_circles_with_same_name_get_distinct_labels(app):
    twins = [app.create_user("Alex"), app.create_user("Alex")]
    for alex in twins:
        await alex.run_command("join", extract_code(await app.ada.send_secret("hello", "One person")))
        await app.advance_clock(DAY)
    await app.ada.create_circle("Club")
    await app.bo.create_circle("Club", app.ada)
    labels = {"Alex (15 Jan 08:00 UTC)", "Alex (16 Jan 08:00 UTC)", "Club (yours)", "Club (Bo's)", "Home"}
    for command in ("send", "circle"):
        await app.ada.run_command(command)
        assert labels <= {button.label for button in app.ada.last_message.buttons}
    await app.ada.run_command("route", channel=app.add_channel("music", admin=app.ada))
    assert {f"Opt in for {label}" for label in labels} <= {button.label for button in app.ada.last_message.buttons}
    assert "Preview for Alex (16 Jan 08:00 UTC)" in await app.ada.create_draft("for the second", "Alex (16")
    await app.ada.press_button("Post")
    assert await twins[1].collect_secret() == b"for the second"


async def test_same_named_pairs_created_in_one_minute_get_distinct_labels(app):
    for _ in range(2):
        await app.create_user("A" * 40).run_command(
            "join", extract_code(await app.ada.send_secret("hello", "One person"))
        )
    await app.ada.run_command("send")
    assert len({button.label for button in app.ada.last_message.buttons}) == 4


@pytest.mark.parametrize("is_registered", [False, True])
async def test_pasted_invitation_works_when_circle_name_looks_like_code(app, is_registered):
    guest = app.bo if is_registered else app.create_user("Eve")
    await app.ada.create_circle("GrandparentsChat")  # 16 letters of CODE_ALPHABET
    await app.ada.create_invitation("GrandparentsChat")
    assert "You have joined" in await guest.send_text(app.ada.last_message.text)


async def test_retracting_pair_secret_revokes_its_invitation(app):
    code = extract_code(await app.ada.send_secret("to the wrong address", "One person"))
    for channel in app.channels:
        channel.rejects_deletion = True
    await app.ada.press_button("Retract")
    response = await app.ada.press_button("Yes")
    eve = app.create_user("Eve")
    assert "used or expired" in await eve.run_command("join", code)
    assert "invitation no longer works" in response


async def test_joining_after_send_record_expired_advises_asking_sender(app):
    await app.ada.send_secret("patient", "One person")
    for days in 89, 1:
        await app.advance_clock(days * DAY)
    eve = app.create_user("Eve")
    response = await eve.run_command("join", extract_code(await app.ada.press_button("New invitation")))
    assert "I will tell you" not in response
    assert "Ask Ada" in response
    await eve.forward_posts(*app.posts)
    assert await eve.reveal_secret() == b"patient"


async def test_linking_two_members_keeps_circle_ownership(app):
    other = app.create_user("Ada too", "discord")
    await other.run_command("join", extract_code(await app.ada.send_secret("welcome", "One person")))
    await app.promote_guest(other)
    await other.create_circle("Club", app.bo, app.ada)
    await other.link_account(app.ada)
    assert "Members: Ada (owner) and Bo" in await app.ada.open_circle("Club")


async def test_linking_two_configured_people_is_refused(app):
    await app.bo.create_circle("Club")
    await app.bo.send_secret("mine", "Club")
    response = await app.bo.link_account(app.ada)
    await app.restart()
    assert "That is enough" in await app.bo.forward_posts(*app.posts)
    assert "two people" in response


async def test_notifying_circle_loads_linear_number_of_rows(harness, monkeypatch):
    people = [harness.add_member(f"P{number}") for number in range(60)]
    harness.add_routes(3)
    await harness.start()
    parse_row = Mock(wraps=circles.parse_person_row)
    monkeypatch.setattr(circles, "parse_person_row", parse_row)
    await people[0].send_secret("for all")
    assert all(person.find_button("Collect") for person in people[1:])
    assert parse_row.call_count < 20 * len(people)


async def test_privacy_notice_states_effective_history_retention(harness):
    harness.limits |= {"keep_days": 7, "history_days": 3}
    ada = harness.add_member("Ada")
    await harness.start()
    assert "who opened it when, for 14 days" in await ada.run_command("privacy")


@pytest.mark.parametrize("method", ["unlink", "configuration"])
async def test_revoked_account_cannot_open_later_secrets(app, method):
    wrong, guest = app.create_user("Wrong", "discord"), app.create_user("Guest")
    await app.ada.create_circle("Club", app.bo)
    await app.ada.send_secret("not yet accepted", "One person")
    if method == "unlink":
        await wrong.link_account(app.ada)
    else:
        app.people[0]["discord"] = wrong.user.id
        await app.restart()
    exported, code = KeyFile.parse(await wrong.export_key_file("Club")), await wrong.create_invitation("Club")
    if method == "unlink":
        await app.ada.run_command("link")
        await app.ada.press_button("Unlink Discord")
    else:
        del app.people[0]["discord"]
        await app.restart()
    await app.bo.send_secret("later", "Club")
    assert not (await app.engine.scan_text("\n".join(post.text for post in app.posts), exported.keys)).messages
    assert "Club has a new key" in app.bo.screen_text
    assert "used or expired" in await wrong.run_command("join", code)
    assert await app.ada.collect_secret() == b"later"
    await guest.run_command("join", extract_code(await app.ada.press_button("New invitation")))
    assert await guest.reveal_secret() == b"not yet accepted"
