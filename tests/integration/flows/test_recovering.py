"""Each way to submit shadows, and how the secret is revealed."""

import itertools
import json

import pytest

from shadowpost.bots.platforms.base import File
from shadowpost.config.models import Role
from shadowpost.sandbox.user import ChannelKind
from tests.integration.flows.steps import (
    BOT_NAME,
    DAY_SECONDS,
    NO_SHADOWS_REPLY,
    SECRET,
    AppDriver,
    collect_secret,
    create_draft,
    forward_posts,
    get_screen_text,
    paste_posts,
    press_button,
    reveal_secret,
    run_command,
)
from tests.support.fake_servers import freeze_clock


async def test_any_two_distinct_forwards_recover_secret(app):
    await app.send_secret()
    for first, second in itertools.combinations(app.list_shadows(), 2):
        for _ in range(2):
            assert not (await forward_posts(app.ben, [first], "^1 of 2")).find_button("Reveal")
        enough = await forward_posts(app.ben, [second], "^2 of 2")
        assert not any(SECRET in displayed.text for displayed in app.ben.get_screen() if displayed.id == enough.id)
        assert await reveal_secret(app.ben, enough) == SECRET.encode()
        await app.sandbox.advance_clock()
    if app.platform == "telegram":
        assert "Talking of" not in get_screen_text(app.ben)


async def test_shadow_split_across_long_paste_is_recovered(app):
    await app.send_secret()
    first, second, _ = app.list_shadows()
    filler = "Nothing much happened today. " * 140
    await app.ben.send_text(f"{filler}{first.text} {filler}{second.text}")
    assert await reveal_secret(app.ben) == SECRET.encode()


@pytest.mark.parametrize("server_kind", ["discord", "simcord"])
async def test_message_menu_collects_shadows_privately(app):
    await app.send_secret()
    for number, post in enumerate(app.list_shadows()[:2], 1):
        await app.ben.use_message_menu(post)
        assert (await app.ben.wait_for_reply(f"^{number} of 2")).is_private
    assert await reveal_secret(app.ben) == SECRET.encode()


async def test_link_is_fetched_only_for_user_who_can_read_channel(app_without_routes):
    app = app_without_routes
    await app.add_routes("cooking", "gardening")
    await app.add_routes("football", members=[])
    await app.send_secret()
    first, second, closed = (app.list_shadows(channel)[0].link for channel in app.channels)
    await app.ben.send_text(f"{first} {closed}")
    await app.ben.wait_for_reply("could not open 1 link")
    await app.ben.wait_for_reply("^1 of 2")
    await app.ben.send_text(f"And this: {second}.")
    assert await reveal_secret(app.ben) == SECRET.encode()
    assert "Talking of" not in get_screen_text(app.ben)


async def test_uploaded_export_is_scanned_only_within_size_limit(unstarted_app):
    app = unstarted_app
    app.set_limits(upload_bytes=5000)
    await app.start()
    await app.add_routes("cooking")
    await app.send_secret()
    messages = [{"id": 1, "type": "message", "text": text} for text in ("Hello", *(p.text for p in app.list_shadows()))]
    export = json.dumps({"name": "cooking", "messages": messages}).encode()
    await app.ben.upload_file(File("result.json", export + b" " * 5000))
    await app.ben.wait_for_reply("too large: the limit is 5,000 bytes")
    await app.ben.upload_file(File("result.json", export))
    assert await reveal_secret(app.ben) == SECRET.encode()


async def test_shadows_posted_by_users_on_routes_are_collected(app_without_routes):
    app = app_without_routes
    await app.add_routes("cooking", "gardening", kind=ChannelKind.GROUP)
    await create_draft(app.ada)
    await app.ada.press_button("Give me the shadows")
    shadows = [await app.ada.wait_for_reply("^Talking of") for _ in range(3)]
    for channel, displayed in zip(app.channels, shadows, strict=False):
        await app.eve.send_post(channel, "Nice weather.")
        await app.ada.send_post(channel, displayed.text)
    assert await collect_secret(app.ben) == SECRET.encode()


async def test_inbox_lists_secret_when_direct_messages_are_closed(app):
    app.ben.close_direct_messages()
    await app.send_secret()
    assert "enough of its shadows" not in get_screen_text(app.ben)
    await run_command(app.ben, "inbox", "a secret from Ada for Home")
    assert await collect_secret(app.ben) == SECRET.encode()


@pytest.mark.parametrize("server_kind", ["telegram", "discord"])  # simcord has only one interactive bot
async def test_separate_send_and_recover_bots_refer_users_to_each_other(sandbox, server_kind):
    app = AppDriver(sandbox, server_kind, Role.SEND, Role.CARRY)
    sandbox.add_bot(server_kind, "Finder", Role.RECOVER)
    await app.start()
    await app.add_routes()
    await app.send_secret()
    await forward_posts(app.ben, app.list_shadows()[:1], "Recovery is done by finder")
    app.ben.select_bot("Finder")
    assert await reveal_secret(app.ben, await paste_posts(app.ben, app.list_shadows())) == SECRET.encode()
    assert (await app.ben.wait_for_message("^Here is")).account == "Finder"
    await app.ben.send_text("/send")  # which its help names
    await app.ben.wait_for_reply("Sending is done by shadowpost")


@pytest.mark.parametrize("server_kind", ["discord", "simcord"])
async def test_recover_only_bot_recovers_posts_of_other_accounts(sandbox):
    telegram, discord = sandbox.servers["telegram"], sandbox.servers["discord"]
    sandbox.add_bot("telegram", BOT_NAME, Role.SEND)
    sandbox.add_bot("discord", "Finder", Role.RECOVER)
    sandbox.add_bot("discord", "Porter", Role.CARRY)
    ada, ben = telegram.add_user("Ada"), discord.add_user("Ben")
    for user in (ada, ben):
        sandbox.add_member(user)
    for topic in ("cooking", "gardening", "football"):
        sandbox.add_route(discord.add_channel(topic, admin=ben, bots=["Finder", "Porter"]), "Porter", topic)
    await sandbox.start()
    await create_draft(ada)
    await press_button(ada, "Post", "shadows are up")
    assert [post.account for post in discord.list_posts()] == ["Porter"] * 3
    assert await collect_secret(ben) == SECRET.encode()
    assert await reveal_secret(ben, await forward_posts(ben, discord.list_posts()[:2])) == SECRET.encode()
    assert (await ben.wait_for_message("^Here is")).account == "Finder"


async def test_pasted_shadows_recover_after_send_record_expires(app):
    await app.send_secret()
    await app.sandbox.advance_clock(100 * DAY_SECONDS)
    await app.sandbox.advance_clock(DAY_SECONDS)  # from the late warning to the expiry
    await run_command(app.ada, "status", "sent nothing")
    assert await reveal_secret(app.ben, await paste_posts(app.ben, app.list_shadows())) == SECRET.encode()


async def test_secret_is_revealed_byte_for_byte_without_markup(app):
    as_text = ["*a* _b_ ||c|| <@1> @everyone [d](https://e.org) \\", "two\nlines 😀", "/etc/passwd"]
    as_file = ["tab\there", "crlf\r\n", " padded ", "a\u030a", "``` `x`", "\ufeffmark"]
    for secret, is_file in [
        *((text.encode(), False) for text in as_text),
        *((text.encode(), True) for text in as_file),
        (b"\xff\0", True),
    ]:
        await app.send_secret(File("secret", secret))
        assert await collect_secret(app.ben) == secret
        assert bool((await app.ben.wait_for_message("^Here is")).files) == is_file


async def test_revealed_secret_is_deleted_on_request(app):
    await app.send_secret()
    await collect_secret(app.ben)
    await app.ben.press_button("Delete now")
    await app.ben.wait_until(lambda: SECRET not in get_screen_text(app.ben), "the secret's deletion")


async def test_revealed_secret_is_deleted_by_timer_after_restart(app):
    await app.send_secret()
    freeze_clock(app.sandbox)
    await reveal_secret(app.ben, await paste_posts(app.ben, app.list_shadows()))
    await app.sandbox.restart()
    await app.sandbox.advance_clock(299)
    assert SECRET in get_screen_text(app.ben)
    await app.sandbox.advance_clock(2)
    assert SECRET not in get_screen_text(app.ben)


async def test_edited_shadow_is_reported_when_pasted_with_intact_one(app):
    await app.send_secret()
    intact, changed, _ = app.list_shadows()
    await app.ben.send_text(changed.text.replace(", ", ", oops ", 1))
    await app.ben.wait_for_reply(NO_SHADOWS_REPLY)
    await app.ben.send_text(f"{intact.text}\n{changed.text.replace(', ', ', oops ', 1)}")
    await app.ben.wait_for_reply("^1 of 2.*I could not read “Talking of \\w+, oops.*it was edited")
