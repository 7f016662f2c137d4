import asyncio
from dataclasses import replace

from shadowpost.bots.platforms.base import TransientError


async def test_admin_opts_in_with_suggested_topic_and_opts_out(harness, platform):
    ada, bo = harness.add_member("Ada", platform), harness.add_member("Bo", platform)
    channel = harness.add_channel("Allotment", platform, ada, description="Seeds, compost and garden talk")
    await harness.start()
    assert "Only an admin" in await bo.run_command("route", channel=channel)
    assert "the topic is gardening" in await ada.run_command("route", channel=channel)
    assert not ada.find_button("all circles")
    assert "Only an admin" in await bo.press_action(ada.find_button("Opt in for Home")[0])
    await ada.press_button("Change the topic")
    await ada.press_button("cooking")
    await asyncio.gather(*(ada.press_action(ada.find_button("Opt in for Home")[0]) for _ in range(2)))
    assert len(harness.platforms.webhooks) == (3 if platform == "discord" else 0)
    await bo.send_secret("routed")
    assert [(post.chat, "cooking" in post.text) for post in harness.posts] == [(channel, True)] * 3
    assert len({post.account for post in harness.posts}) == (3 if platform == "discord" else 1)
    await ada.press_button("Opt out")
    assert not harness.platforms.webhooks
    assert "no route" in await bo.create_draft("again")
    await bo.run_command("retract")
    await bo.press_button("Retract 1")
    assert "deleted 3 of 3" in await bo.press_button("Yes")


async def test_opt_in_applies_only_to_its_scope(harness):
    ada, bo = harness.add_member("Ada", operator=True), harness.add_member("Bo")
    channel = harness.add_channel("Football", admin=ada)
    channel.admins.add(bo.user.id)
    await harness.start()
    await bo.run_command("route", channel=channel)
    assert "cannot offer" in await bo.press_action("optin:1:all:0")
    await bo.press_button("everything you send")
    assert "3 messages to Football" in await bo.create_draft("x", "One person")
    assert "no route" in await ada.create_draft("x", "One person")
    assert "1 other circle" in await ada.run_command("route", channel=channel)
    await ada.press_button("Opt in for all circles")
    assert "3 messages to Football" in await ada.create_draft("x", "One person")
    await ada.press_button("Stop for all circles")
    assert "no route" in await ada.create_draft("x")


async def test_route_suggests_topic_from_recent_text_or_asks_for_one(app):
    channel = app.add_channel("xyzzy", admin=app.ada)
    assert "Nothing in xyzzy suggests" in await app.ada.run_command("route", channel=channel)
    await app.post_as_user(channel, "The goalkeeper saved a penalty and the striker scored a late goal.")
    assert "the topic is football" in await app.ada.run_command("route", channel=channel)


async def test_route_reports_cause_of_unusable_channel(harness):
    harness.bots[0]["roles"] = ["send", "recover"]
    harness.add_bot("porter", "telegram", roles=["carry"])
    ada = harness.add_member("Ada")
    await harness.start()
    assert "choose it below" in await ada.run_command("route")
    assert "forbids forwarding" in await ada.run_command(
        "route", channel=harness.add_channel("music", admin=ada, is_protected=True)
    )
    assert "cannot see" in await ada.run_command(
        "route", channel=harness.add_channel("music", admin=ada, is_deleted=True)
    )
    channel = harness.add_channel("music", admin=ada, banned_bots={"porter"})
    await ada.run_command("route", channel=channel)
    assert "Let porter post there" in await ada.press_button("Opt in for Home")
    channel.banned_bots.clear()
    assert "with 1 carrier" in await ada.press_button("Opt in for Home")


async def test_threads_share_webhooks_of_parent(harness):
    bo = harness.add_member("Bo", "discord")
    parent = harness.add_channel("music", "discord", bo)
    thread = replace(parent, channel=replace(parent.channel, thread="7"), title="movies")
    harness.platforms.channels[thread.channel] = thread
    await harness.start()
    for channel in (thread, parent):
        await bo.run_command("route", channel=channel)
        await bo.press_button("Opt in for Home")
    await bo.press_button("Opt out")
    assert len(harness.platforms.webhooks) == 3
    await bo.send_secret("threaded")
    assert [post.chat.channel.thread for post in harness.posts] == ["7"] * 3


async def test_webhooks_are_removed_after_failed_opt_in_and_recreated_if_deleted(harness):
    harness.bots[1]["roles"] = ["send", "recover"]
    bo = harness.add_member("Bo", "discord")
    channel = harness.add_channel("music", "discord", bo)
    await harness.start()

    def fail_second_webhook(method, when):
        if (method, when) == ("create_webhook", "before") and harness.platforms.webhooks:
            raise TransientError

    harness.platforms.fault_hook = fail_second_webhook
    await bo.run_command("route", channel=channel)
    assert "try again" in await bo.press_button("Opt in for Home")
    assert not harness.platforms.webhooks
    harness.platforms.clear_faults()
    await bo.press_button("Try again")
    harness.platforms.webhooks.clear()
    assert "NOT enough" in await bo.send_secret("blocked")
    assert "with 3 carriers" in await bo.run_command("route", channel=channel)
    assert "all 3 shadows are up" in await bo.press_button("Try the rest again")


async def test_unauthorized_admin_can_opt_out_configured_channel_permanently(harness):
    ada, eve = harness.add_member("Ada"), harness.create_user("Eve")
    (channel,) = harness.add_routes(1)
    await harness.start()
    assert "Only an admin" in await eve.run_command("route", channel=channel)
    channel.admins.add(eve.user.id)
    await eve.run_command("route", channel=channel)
    await eve.press_button("Opt out")
    await harness.restart()
    assert "no route" in await ada.create_draft("x")


async def test_route_removed_from_configuration_is_not_used(app):
    await app.ada.create_draft("replanned")
    del app.routes[0]
    await app.restart()
    assert "Only 2 of 3" in await app.ada.press_button("Post")
    assert "room0" not in await app.ada.create_draft("next")


async def test_route_survives_migration_to_supergroup(harness):
    ada = harness.add_member("Ada")
    (old,) = harness.add_routes(1)
    new = harness.add_channel("room0")
    old.migrated_to = new.channel.id
    await harness.start()
    assert "all 3 shadows are up" in await ada.send_secret("moved")
    old.is_deleted = True
    await harness.restart()
    await ada.send_secret("and after a restart")
    assert [post.chat for post in harness.posts] == [new] * 6


async def test_removing_member_withdraws_their_opt_in(harness):
    ada, eve = harness.add_member("Ada"), harness.create_user("Eve", "discord")
    await harness.start()
    await ada.create_circle("Club", eve)
    await harness.promote_guest(eve)
    await eve.run_command("route", channel=harness.add_channel("music", "discord", eve))
    await eve.press_button("Opt in for Club")
    assert "3 messages to music" in await ada.create_draft("x", "Club")
    await ada.remove_member("Eve", "Club")
    assert "no route" in await ada.create_draft("x", "Club")
    assert not harness.platforms.webhooks
