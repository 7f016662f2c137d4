"""From /send or /post to the receipt, and what the sender can do afterwards."""

import pytest

from shadowpost import bags
from shadowpost.admin.local_send import open_local_sender
from shadowpost.bots.platforms.base import File
from shadowpost.core.key_file import KeyFile
from tests.integration.flows.steps import (
    NO_SHADOWS_REPLY,
    SECRET,
    collect_secret,
    create_circle,
    create_draft,
    export_key_file,
    get_screen_text,
    press_button,
    reveal_secret,
    run_command,
    submit_form,
)


async def test_send_shows_preview_receipt_and_opened_status(app):
    ada = app.ada
    app.sandbox.engine.unblocked.clear()
    await create_draft(ada, expected="Writing the shadows")
    app.sandbox.engine.unblocked.set()
    preview = await ada.wait_for_reply("^Preview.*Any 2 of 3")
    assert all(preview.matches(f"1 message to {channel.name}") for channel in app.channels)
    assert app.list_shadows() == []
    receipt = await press_button(ada, "Post", "all 3 shadows are up")
    assert [post.link in receipt.text for post in app.list_shadows()] == [True] * 3
    assert SECRET not in get_screen_text(ada)
    await run_command(ada, "status", "Nobody has opened it")
    assert await collect_secret(app.ben) == SECRET.encode()
    await ada.wait_for_message(r"Ben opened your secret for Home on \d+ \w+ \d\d:\d\d UTC")
    await run_command(ada, "status", "Opened by Ben")


async def test_rewrite_changes_preview_and_cancel_invalidates_it(app):
    ada = app.ada
    first = await create_draft(ada)
    assert (await press_button(ada, "Rewrite", "^Preview")).text != first.text
    await press_button(ada, "Cancel", "Nothing was posted")
    await press_button(ada, "Post", "expired or was cancelled", first)
    assert app.list_shadows() == []


async def test_draft_with_changed_numbers_posts_once_when_confirmed_twice(app):
    ada = app.ada
    await create_draft(ada)
    await ada.press_button("Change the numbers")
    preview = await press_button(ada, "3 of 4", "^Preview.*Any 3 of 4")
    await press_button(ada, "Post", "all 4 shadows are up", preview)
    await press_button(ada, "Post", "already confirmed", preview)
    assert await collect_secret(app.ben) == SECRET.encode()
    assert len(app.list_shadows()) == 4


async def test_send_rejects_oversized_file_and_accepts_retry(app):
    await create_draft(app.ada, File("big.bin", bytes(4097)), expected="longer than 4,096 bytes")
    if app.platform == "discord":
        await press_button(app.ada, "Try again", "secret message")
    await app.ada.upload_file(File("small.bin", b"\0\1"))
    await press_button(app.ada, "Post", "shadows are up")
    assert await collect_secret(app.ben) == b"\0\1"


@pytest.mark.parametrize("has_routes", [False, True])
async def test_draft_gives_shadows_to_sender_with_or_without_routes(app_without_routes, has_routes):
    app = app_without_routes
    if has_routes:
        await app.add_routes("cooking")
    assert bool((await create_draft(app.ada)).find_button("Post")) == has_routes
    await app.ada.press_button("Give me the shadows")
    shadows = [await app.ada.wait_for_reply("^Talking of") for _ in range(3)]
    assert app.list_shadows() == []
    await app.ben.send_text(f"{shadows[2].text}\n{shadows[0].text}")
    assert await reveal_secret(app.ben) == SECRET.encode()


async def test_retract_deletes_posts_and_collected_shares(app):
    await app.send_secret()
    app.server.delete_post(app.list_shadows()[0])
    await app.ada.press_button("Retract", await run_command(app.ada, "retract", "Posted for Home"))
    await press_button(app.ada, "Yes, retract", "I deleted 3 of 3 posts")
    assert app.list_shadows() == []
    await press_button(app.ben, "Collect", "no longer hold")
    await run_command(app.ada, "status", "Retracted")


async def test_retract_lists_posts_that_remain(app):
    await app.send_secret()
    app.server.ban_carriers(app.channels[0])
    await app.ada.press_button("Retract")
    reply = await press_button(app.ada, "Yes, retract", "I deleted 2 of 3 posts.*remain.*not enough")
    (remaining,) = app.list_shadows()
    assert remaining.link in reply.text


async def test_post_command_posts_locally_split_shadows(app):
    key = KeyFile.parse(await export_key_file(app.ada)).key
    shadows = await app.sandbox.engine.split_secret(SECRET.encode(), 2, [bags.BagLibrary().get_bag("music")] * 3, key)
    await app.ada.run_command("post")
    await app.ada.press_button("Give the shadows")
    await submit_form(app.ada, "\n".join(shadow.messages[0] for shadow in shadows))
    await press_button(app.ada, "Post", "all 3 shadows are up", await app.ada.wait_for_reply("^Preview"))
    assert all(post.text.startswith(f"Talking of {post.channel.name}") for post in app.list_shadows())
    assert await collect_secret(app.ben) == SECRET.encode()


async def test_local_send_is_posted_by_running_service(app):
    async with open_local_sender(app.sandbox.build_config(), app.sandbox.engine) as sender:
        await sender.post_draft(await sender.create_draft(SECRET.encode()))
    await app.sandbox.advance_clock()
    await app.ada.wait_for_message("all 3 shadows are up")
    assert await collect_secret(app.ben) == SECRET.encode()


async def test_unprompted_secret_is_not_sent(app_without_routes):
    await app_without_routes.ada.send_text(SECRET)
    assert (await app_without_routes.ada.wait_for_reply(NO_SHADOWS_REPLY)).matches(
        "delete it from this chat and use /send"
    )
    await run_command(app_without_routes.ada, "status", "sent nothing")


async def test_largest_send_with_longest_names_fits_message_limits(app_without_routes):
    app = app_without_routes
    name = "*_😀" * 10
    await create_circle(app.ada, "Worst " + name[:26].replace("*", "~"))
    await app.add_routes(*(f"music {number} {name}" for number in range(12)), scope="Worst")
    await create_draft(app.ada, to="Worst", numbers="30 of 32", expected="They begin")
    await app.ada.press_button("Post")
    await app.ada.wait_for_reply("^Confirmed")
    await app.sandbox.advance_clock()
    await app.ada.run_command("status")
    await app.ada.press_button("Open it myself", await app.ada.wait_for_reply("Nobody has opened"))
    assert await reveal_secret(app.ada, await app.ada.wait_for_reply("That is enough")) == SECRET.encode()
    # On Discord, a page that exceeds the limit after escaping arrives as a text file.
    screen_text = get_screen_text(app.ada) + "".join(
        file.data.decode() for displayed in app.ada.get_screen() for file in displayed.files
    )
    assert [post.link in screen_text for post in app.list_shadows()] == [True] * 32
