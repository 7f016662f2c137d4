import json
import random
from dataclasses import replace
from unittest.mock import AsyncMock

import pytest

from shadowpost import bags
from shadowpost.bots.platforms.base import CommandEvent, MessageEvent, PermanentError, TransientError
from shadowpost.core.key_file import KeyFile
from tests.support.custom_bag import POSTS, WORDS
from tests.support.vault_driver import DAY


async def split_with_circle_key(harness, secret, k=2, n=3, topic="music"):
    """Split `secret` with the circle's key file, as the command line does, and return each shadow's text."""
    key = KeyFile.parse(await harness.ada.export_key_file()).key
    shadows = await harness.engine.split_secret(secret, k, [bags.BagLibrary().get_bag(topic)] * n, key)
    return ["\n".join(shadow.messages) for shadow in shadows]


async def test_shadows_of_other_circle_are_treated_as_ordinary_text(app):
    await app.ada.send_secret("not for Bo", "One person")
    assert await app.bo.forward_posts(*app.posts) == await app.bo.send_text("Nice weather today.")
    await app.bo.send_secret("not for Ada", "One person")
    await app.ada.forward_posts(*app.posts[3:])
    assert app.posts[3].text in app.ada.screen_text


async def test_unrecorded_shadows_accumulate_across_restart_and_are_erased(app):
    shadows = await split_with_circle_key(app, b"unrecorded", 3, 5)
    assert "1 of 3" in await app.ada.send_text(shadows[0], shadows[0], is_forwarded=True)
    await app.restart()
    assert "2 of 3" in await app.ada.send_text(f"[14:05] Garden Notes: {shadows[3]} (edited)")
    assert "2 of 3" in await app.ada.run_command("inbox")
    await app.ada.dispatch_events(MessageEvent(shadows[4], is_from_menu=True))
    assert "Talking of" not in app.ada.screen_text
    assert await app.ada.reveal_secret() == b"unrecorded"
    assert app.count_stored_rows() == 0


@pytest.mark.parametrize("is_inside_word", [False, True])
async def test_split_paste_is_joined(app, is_inside_word):
    first, second, _ = await split_with_circle_key(app, b"long paste")
    paste = f"{first}\n{'Chatter! ' * 420}\n{second}"
    split_offset = paste.index(" ", len(paste) - 60) + 2 * is_inside_word
    await app.ada.send_text(paste[:split_offset], paste[split_offset:].strip())
    assert await app.ada.reveal_secret() == b"long paste"


@pytest.mark.parametrize(("split_marker", "repeated_lines"), [("\nLine 9", []), (" goes on and ends at 9.", [9])])
async def test_only_line_split_inside_word_is_scanned_twice(app, split_marker, repeated_lines):
    paste = "\n".join(f"Line {number} {'goes on and ' * 20}ends at {number}." for number in range(16))
    split_offset = paste.index(split_marker)
    app.engine.scan_text = AsyncMock(wraps=app.engine.scan_text)
    await app.ada.send_text(paste[:split_offset], paste[split_offset + 1 :])
    text = app.engine.scan_text.call_args.args[0]
    assert [text.count(f"ends at {number}.") for number in range(16)] == [1 + (n in repeated_lines) for n in range(16)]


@pytest.mark.parametrize("is_inside_word", [False, True])
async def test_post_accepts_split_paste(app, is_inside_word):
    secret = random.Random(1).randbytes(400)
    paste = "\n".join(await split_with_circle_key(app, secret))
    split_offset = paste.index(" ", paste.index("\n", 2000) + 60) + 2 * is_inside_word
    await app.ada.press_action("shadows")
    assert "Any 2 of 3" in await app.ada.send_text(paste[:split_offset], paste[split_offset:].strip())
    await app.ada.press_button("Post")
    assert await app.bo.collect_secret() == secret


async def test_uploaded_export_is_scanned(app):
    shadows = await split_with_circle_key(app, b"exported")
    export = json.dumps({"messages": [{"text": text} for text in [*(f"Hello {n}!" for n in range(2000)), *shadows]]})
    assert "Looking for shadows" in await app.bo.upload_file("result.json", export.encode())
    assert await app.bo.reveal_secret() == b"exported"


async def test_upload_above_size_limit_is_rejected(app):
    assert "too large" in await app.bo.upload_file("big.json", b"", size=10_000_001)


async def test_scan_uses_new_topic_and_ignores_corrupt_one(app):
    shadows = await split_with_circle_key(app, b"new topic")
    bag = bags.save_bag(bags.build_bag("bees", WORDS, POSTS), app.config.topics_folder)
    app.engine.scan_text = AsyncMock(wraps=app.engine.scan_text)
    await app.bo.send_text(shadows[0])
    assert list(app.engine.scan_text.call_args.args[2]) == [bag]
    (app.config.topics_folder / "wasps.1.toml").write_text("not a topic")
    await app.bo.send_text(shadows[1])
    assert list(app.engine.scan_text.call_args.args[2]) == [bag]
    assert await app.bo.reveal_secret() == b"new topic"


async def test_service_skips_corrupt_topic_and_its_route(app, caplog):
    directory = app.config.topics_folder
    bees, wasps = (bags.save_bag(bags.build_bag(name, WORDS, POSTS), directory) for name in ("bees", "wasps"))
    app.routes[0]["topic"] = "Wasps"
    await app.restart()
    (directory / "wasps.1.toml").write_text("not a topic")
    for _ in range(2):
        await app.service.context.topics.reload_topics()
    assert set(app.service.context.topics.library.custom_bags) == {bees, wasps}
    assert caplog.text.count("wasps.1.toml") == 1

    await app.restart()
    await app.ada.send_secret("still sent")
    assert {post.chat.title for post in app.posts} == {"room1", "room2"}
    await app.bo.send_text("\n".join(post.text for post in app.posts))
    assert await app.bo.reveal_secret() == b"still sent"
    assert KeyFile.parse(await app.bo.export_key_file()).bags == (bees,)
    assert any("may not open shadows about wasps" in message.text for message, _ in app.bo.screen.values())


async def test_links_are_fetched_only_where_user_can_read(app):
    await app.bo.send_secret("linked")
    links = "\n".join(post.link for post in app.posts)
    response = await app.ada.send_text(links)
    assert "could not open 2 links" in response
    assert "must know your account there" in response
    app.channels[0].readers.add(app.ada.user.id)
    assert "1 of 2" in await app.ada.send_text(links)
    other = app.create_user("Ada", "discord")
    await other.link_account(app.ada)
    app.channels[1].readers.add(other.user.id)
    await app.ada.send_text(links)
    assert await app.ada.reveal_secret() == b"linked"


async def test_watcher_collects_shadows_only_on_routes(app):
    shadows = await split_with_circle_key(app, b"watched")
    await app.post_as_user(app.add_channel("elsewhere"), shadows[0])
    await app.post_as_user(app.channels[0], shadows[1])
    await app.post_as_user(app.channels[0], "Ordinary talk, never kept.")
    assert not app.bo.find_button("Collect")
    await app.restart()
    await app.post_as_user(app.channels[1], shadows[2])
    await app.post_as_user(app.channels[1], shadows[0])
    assert len(app.bo.history) == 1
    assert await app.bo.collect_secret() == b"watched"
    assert b"Ordinary talk" not in app.read_disk_bytes()


async def test_submitted_shadow_combines_with_observed_shadow(app):
    shadows = await split_with_circle_key(app, b"combined")
    await app.post_as_user(app.channels[0], shadows[0])
    assert "collect the rest" in await app.bo.send_text(shadows[1])
    assert await app.bo.collect_secret() == b"combined"


async def test_inbox_lists_secrets_when_direct_messages_are_blocked(app):
    app.bo.blocks_direct_messages = app.ada.blocks_direct_messages = True
    await app.ada.send_secret("first")
    await app.ada.send_secret("second")
    assert not app.bo.history
    assert "Nothing is waiting" in await app.ada.run_command("inbox")
    assert "2 secrets" in await app.bo.run_command("inbox")
    await app.bo.press_button("Collect 2")
    assert await app.bo.reveal_secret() == b"first"
    await app.advance_clock(300)
    await app.bo.run_command("inbox")
    assert await app.bo.collect_secret() == b"second"
    assert (await app.ada.run_command("status")).count("Opened by Bo") == 2


async def test_paste_of_two_secrets_offers_both(app):
    one, two = await split_with_circle_key(app, b"one"), await split_with_circle_key(app, b"two")
    assert "2 secrets" in await app.bo.send_text("\n".join(one + two))
    await app.bo.press_button("Reveal 2")
    await app.bo.press_button("Reveal 1")
    assert [message.verbatim for message in app.bo.history if message.verbatim] == ["two", "one"]


async def test_pagination_reaches_every_secret_of_paste(app):
    shadows = [shadow for number in range(10) for shadow in await split_with_circle_key(app, b"%d" % number)]
    await app.bo.send_text("\n".join(shadows))
    for _ in range(2):
        if app.bo.last_message.buttons[-1].label == "More":
            await app.bo.press_button("More")
    offered = {b.action.split(":")[1] for m in app.bo.history for b in m.buttons if b.label.startswith("Reveal")}
    assert len(offered) == 10


async def test_corrupt_shadow_is_reported_beside_valid_one(app):
    shadows = await split_with_circle_key(app, b"damaged")
    response = await app.bo.send_text(shadows[0], shadows[1].replace(", ", ", oops "))
    assert "1 of 2" in response
    assert "could not read “Talking of music, oops" in response
    await app.bo.press_button("Discard")
    assert app.count_stored_rows() == 0


async def test_reveal_excludes_and_reports_forged_share(app):
    shadows = await split_with_circle_key(app, b"true")
    key = KeyFile.parse(await app.ada.export_key_file()).key
    share = (await app.engine.scan_text(shadows[0], [key])).messages[0].share
    forged = await app.engine.rewrite_shadow(
        [replace(share, body=share.body[::-1])], bags.BagLibrary().get_bag("movies"), key
    )
    await app.bo.send_text(forged.messages[0], shadows[1])
    await app.bo.press_button("Reveal")
    assert not any(message.verbatim for message in app.bo.history)
    await app.bo.send_text(shadows[2])
    assert await app.bo.reveal_secret() == b"true"
    assert "“Talking of movies" in app.bo.last_message.text


@pytest.mark.parametrize(
    ("secret", "as_text"),
    [
        (b"@everyone **bold** <b> /start", True),
        ("två rader\n日本語 😀".encode(), True),
        *((secret, False) for secret in (b" edge", b"end\n", b"a\tb", b"a\r\nb", b"```", b"\xff\0", b"x" * 2000)),
        *((text.encode(), False) for text in ("a\u030a", "a\u202eb", "a\u00a0b", "a \nb")),
    ],
)
async def test_reveal_uses_text_only_if_lossless(app, secret, as_text):
    await app.ada.send_secret(secret)
    assert await app.bo.collect_secret() == secret
    assert bool(app.bo.last_message.verbatim) == as_text


async def test_secret_deletion_survives_restart_and_outage(app):
    await app.ada.send_secret("fleeting")
    await app.bo.collect_secret()
    await app.advance_clock(299)
    assert "fleeting" in app.bo.screen_text
    await app.stop()
    app.now += 1
    app.platforms.unavailable.add("discord")
    await app.restart()
    app.platforms.unavailable.clear()
    await app.advance_clock(2)
    assert "fleeting" not in app.bo.screen_text
    assert app.count_stored_rows() == 0
    assert app.query("SELECT count(*) FROM deletions") == [0]
    assert "no longer hold" in await app.bo.press_button("Collect")


async def test_revealed_secret_is_deleted_after_long_outage(app):
    await app.ada.send_secret("lingering")
    await app.bo.collect_secret()
    app.platforms.unavailable.add("discord")
    await app.advance_clock(3 * DAY)
    app.platforms.unavailable.clear()
    await app.advance_clock(60)
    assert "lingering" not in app.bo.screen_text


async def test_delete_now_ignores_other_users(app):
    await app.ada.send_secret("brief")
    await app.bo.collect_secret()
    await app.ada.press_action(app.bo.find_button("Delete now")[0])
    assert "brief" in app.bo.screen_text


async def test_delete_now_overwrites_undeletable_secret(app):
    await app.ada.send_secret("brief")
    await app.bo.collect_secret()
    assert "brief" in app.bo.screen_text
    app.platforms.inject_fault("delete_message", PermanentError())
    await app.bo.press_button("Delete now")
    assert "brief" not in app.bo.screen_text


async def test_failed_reveal_can_be_retried(app):
    await app.bo.send_text(*await split_with_circle_key(app, b"second try"))
    app.platforms.inject_fault("edit_message", TransientError())
    await app.bo.press_button("Reveal")
    app.platforms.clear_faults()
    await app.bo.press_button("Try again")
    assert app.bo.last_message.verbatim == "second try"


async def test_shares_expire_and_posts_stay_recoverable_for_late_recipient(app):
    cy = app.add_member("Cy")
    await app.restart()
    await app.ada.send_secret("for both")
    await app.bo.collect_secret()
    await app.advance_clock(DAY)
    await cy.press_button("Collect")
    for days in 5, 1:  # the warning, and then the expiry
        await app.advance_clock(days * DAY)
    assert app.count_stored_rows() == 0
    await cy.forward_posts(*app.posts)
    assert await cy.reveal_secret() == b"for both"
    await app.advance_clock(90 * DAY)
    assert app.query("SELECT count(*) FROM sends UNION SELECT count(*) FROM posts") == [0]


async def test_recovery_works_on_separate_bot(harness):
    harness.bots[0]["roles"] = ["send"]
    harness.add_bot("finder", "telegram", roles=["recover"])
    ada, bo = harness.add_member("Ada"), harness.add_member("Bo")
    harness.add_routes(3)
    await harness.start()
    assert "send" not in [command.name for command in harness.service.bots["finder"].account.commands]
    await ada.send_secret("separate")
    assert bo.find_button("Collect")[2] == "finder"
    assert "Recovery is done by finder" in await bo.forward_posts(*harness.posts)
    await ada.run_command("status")
    await ada.press_button("Open it myself")
    assert await bo.collect_secret() == b"separate"
    assert "Recovery is done by finder" in await ada.press_button("Reveal")
    await ada.dispatch_events(CommandEvent("start"), bot="finder")
    assert await ada.reveal_secret() == b"separate"
    assert "https://t.test/finder?start=" in await ada.send_secret("invited", "One person")


async def test_post_rewrites_local_split_without_combining_shares(app, monkeypatch):
    shadows = await split_with_circle_key(app, b"never seen")
    with monkeypatch.context() as patch:
        patch.delattr(type(app.engine), "recover_secret")
        await app.bo.run_command("post")
        await app.bo.press_button("Give the shadows")
        assert "Any 2 of 3" in await app.bo.fill_form("\n".join(shadows))
        assert "your own computer" in await app.bo.press_action("numbers:1:2:5")
        await app.bo.press_button("Post")
    assert sorted(post.text.split()[2] for post in app.posts) == ["cooking,", "football,", "gardening,"]
    assert await app.ada.collect_secret() == b"never seen"
    assert "posted already" in await app.ada.run_command("post", "\n".join(shadows))


async def test_post_reports_cause_of_invalid_shadows(app):
    one, two, long = (
        await split_with_circle_key(app, b"one"),
        await split_with_circle_key(app, b"two"),
        await split_with_circle_key(app, bytes(range(200))),
    )
    await app.ada.press_action("shadows")
    for texts, cause in [
        (["Hello."], "no shadows"),
        (one[:1], "That is 1 shadow"),
        (one + two, "2 secrets"),
        ([*one[:2], one[2].replace(", ", ", oops ")], "could not read"),
        ([*long[:2], long[2].splitlines()[0]], "Shadow 3 has only 1 of"),
    ]:
        assert cause in await app.ada.fill_form("\n".join(texts))
    app.add_member("Cy")
    await app.restart()
    assert "earlier key" in await app.ada.fill_form("\n".join(one))
    assert "Talking of music, " not in app.ada.screen_text.replace("“Talking", "")
