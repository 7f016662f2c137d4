"""Opting channels in and out, and where shadows go."""

import re

import pytest

from shadowpost.sandbox.discord.model import Permission
from shadowpost.sandbox.telegram.fake_platform import BOT_MEMBERSHIP
from shadowpost.sandbox.user import ChannelKind
from tests.integration.flows.steps import (
    BOT_NAME,
    SECRET,
    add_to_circle,
    collect_secret,
    create_circle,
    create_draft,
    opt_in,
    press_button,
    promote_guest,
    run_command,
)


@pytest.mark.parametrize("kind", ChannelKind)
async def test_each_channel_kind_gets_on_topic_posts_from_distinct_accounts(app_without_routes, kind):
    app = app_without_routes
    await app.add_routes("gardening", kind=kind)
    assert (await create_draft(app.ada)).matches("3 messages to .*gardening.*Warning: .*alone holds enough")
    await press_button(app.ada, "Post", "all 3 shadows are up")
    posts = app.list_shadows(app.channels[0])
    assert len({post.account for post in posts}) == 3
    assert all(post.text.startswith("Talking of gardening") for post in posts)
    assert await collect_secret(app.ben) == SECRET.encode()


async def test_route_suggests_topic_from_description(app_without_routes):
    described = app_without_routes.add_channel("general", description="Recipes: soup, bread and what is in the oven")
    await run_command(app_without_routes.ada, "route", "the topic is cooking", channel=described)


async def test_route_topic_suggested_from_messages_can_be_changed(app_without_routes):
    app = app_without_routes
    group = app.add_channel("lounge", kind=ChannelKind.GROUP)
    await app.ben.send_post(group, "The striker missed a penalty, and the referee gave their keeper a red card.")
    await app.sandbox.advance_clock()
    panel = await run_command(app.ada, "route", "the topic is football", channel=group)
    await press_button(app.ada, "Change the topic", "What should", panel)
    await press_button(
        app.ada, "Opt in for Home", "Opted in", await press_button(app.ada, "gaming", "the topic is gaming")
    )
    await app.send_secret()
    assert {post.text.split(",")[0] for post in app.list_shadows()} == {"Talking of gaming"}


async def test_route_is_rejected_for_non_admin(app_without_routes):
    group = app_without_routes.add_channel("cooking", kind=ChannelKind.GROUP)
    await run_command(app_without_routes.ben, "route", "Only an admin", channel=group)


async def test_opt_out_stops_posts_of_existing_and_new_drafts(app_without_routes):
    app = app_without_routes
    panel = await opt_in(app.ada, app.add_channel("cooking", kind=ChannelKind.GROUP))
    assert (await create_draft(app.ben)).find_button("Post")
    await press_button(app.ada, "Opt out", "Opted out", panel)
    await press_button(app.ben, "Post", "Only 0 of 3")
    assert (await create_draft(app.ben)).matches("There is no route")
    assert app.list_shadows() == []


async def test_route_serves_other_circles_only_if_operator_shares_it(app):
    await create_circle(app.ben, "Club")
    await add_to_circle(app.ben, "Club", app.eve)
    await promote_guest(app.ada, app.eve)
    assert (await create_draft(app.eve, to="Club")).matches("There is no route")
    own = await run_command(app.ben, "route", "the topic is", channel=app.add_channel("music", admin=app.ben))
    assert not own.find_button("all circles")
    await opt_in(app.ada, app.channels[0], "all circles")
    assert (await create_draft(app.eve, to="Club")).matches("3 messages to cooking")


async def test_shadows_posted_on_both_platforms_recover_together(both_apps):
    app, other_app = both_apps
    await app.send_secret()
    assert [len(driver.list_shadows(channel)) for driver in both_apps for channel in driver.channels] == [1] * 5
    await app.ben.forward_posts(*app.list_shadows()[:2])
    await app.ben.wait_for_reply("2 of 3")
    await other_app.ben.forward_posts(other_app.list_shadows()[0])
    await press_button(other_app.ben, "Reveal", SECRET, await other_app.ben.wait_for_reply("3 of 3"))


@pytest.mark.parametrize("server_kind", ["discord"])
async def test_route_offers_install_link_when_server_lacks_bot(app_without_routes):
    app = app_without_routes
    link = r"adds me to a server: \S*oauth2/authorize\S*scope=bot\S*permissions=\d+"
    await run_command(app.ben, "route", link)
    await run_command(
        app.ben, "route", f"cannot see that channel.*{link}", channel=app.server.add_channel("music", admin=app.ben)
    )


@pytest.mark.parametrize("server_kind", ["telegram"])
async def test_route_lists_missing_carriers_and_adds_them_later(app_without_routes):
    app = app_without_routes
    channel = app.server.add_channel("music", admin=app.ada, bots=[BOT_NAME, "Second"])
    assert (await opt_in(app.ada, channel)).matches("with 2 carriers. For more, let third_bot post there")
    chat, _ = app.server.resolve_channel(channel)
    chat.members[app.server.state.get_bot("Third")] = BOT_MEMBERSHIP
    await run_command(app.ada, "route", r"with 3 carriers\.$", channel=channel)


@pytest.mark.parametrize("server_kind", ["discord", "simcord"])
async def test_install_link_permissions_allow_retract_after_opt_out(app_without_routes):
    app = app_without_routes
    link = await run_command(app.ben, "route", "adds me to a server")
    assert Permission.MANAGE_MESSAGES in Permission(int(re.search(r"permissions=(\d+)", link.text)[1]))
    await app.add_routes("cooking")
    receipt = await app.send_secret(numbers="2 of 4")
    await press_button(
        app.ada, "Opt out", "Opted out", await run_command(app.ada, "route", "the topic is", channel=app.channels[0])
    )
    await app.sandbox.advance_clock()
    await app.ada.press_button("Retract", receipt)
    await press_button(app.ada, "Yes, retract", "I deleted 4 of 4 posts")
    assert app.list_shadows() == []
