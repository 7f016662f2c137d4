"""The fake Discord server, tested through unmodified discord.py."""

import asyncio
import dataclasses
import io

import aiohttp
import discord
import pytest

from shadowpost.bots.platforms.base import File
from shadowpost.sandbox.discord import rest
from shadowpost.sandbox.discord.client import render_markdown
from shadowpost.sandbox.discord.model import Permission
from shadowpost.sandbox.user import DEFAULT_TIMEOUT_SECONDS, ChannelKind, Fault
from tests.integration.platforms.discord import spec


@pytest.fixture
async def connect_client(server):
    connections = []

    async def connect_client(name, *, requests_intent=False, is_intent_allowed=True):
        intents = discord.Intents(guilds=True, messages=True, message_content=requests_intent)
        client = discord.Client(intents=intents, guild_ready_timeout=0)
        await client.login(server.add_bot(name, message_content=is_intent_allowed))
        connections.append((client, asyncio.create_task(client.connect())))
        await client.wait_until_ready()
        return client

    yield connect_client
    for client, task in connections:
        await client.close()
        await task


@pytest.fixture
async def client(connect_client):
    return await connect_client("Postie")


@pytest.fixture
def garden_channel(server, client, ann, bob):
    return server.add_channel("garden", admin=ann, members=[bob], bots=["Postie"])


@pytest.fixture
async def channel(client, garden_channel):
    return await client.fetch_channel(int(garden_channel.id))


@pytest.fixture
def invoke_command(client, ann):
    async def invoke_command(channel=None):
        await client.http.bulk_upsert_global_commands(
            client.application_id, [{"name": "go", "description": "Go", "integration_types": [0, 1]}]
        )
        interaction = client.wait_for("interaction", timeout=DEFAULT_TIMEOUT_SECONDS)
        await ann.run_command("go", channel=channel)
        return await interaction

    return invoke_command


async def get_error_code(request):
    with pytest.raises(discord.HTTPException) as caught:
        await request
    return caught.value.code


async def test_endpoints_stay_on_loopback_after_close(server):
    await server.close()
    addresses = discord.http.Route.BASE, discord.gateway.DiscordWebSocket.DEFAULT_GATEWAY, discord.Asset.BASE
    assert all("://127.0.0.1:" in str(address) for address in addresses)


def test_every_route_is_in_spec():
    assert all(method.lower() in spec.load_spec()["paths"][route] for method, route in rest.ROUTES)


async def test_spec_check_detects_invalid_request_and_response(server, channel):
    await channel.send("hello")
    call = server.calls[-1]
    assert not spec.list_violations(call)
    assert spec.list_violations(dataclasses.replace(call, response=call.response | {"author": {"id": "1"}}))
    assert spec.list_violations(dataclasses.replace(call, body=call.body | {"nonce": "n" * 26}))


async def test_content_is_trimmed_and_limited(channel):
    assert (await channel.send("  two  spaces \n")).content == "two  spaces"
    assert len((await channel.send("🌱" * 2000)).content) == 2000
    assert await get_error_code(channel.send("a" * 2001)) == 50035
    assert await get_error_code(channel.send(" \n")) == 50006


async def test_mentions_are_enabled_by_default(channel, ann):
    text = f"@everyone <@{ann.id}>"
    default, suppressed = (
        await channel.send(text),
        await channel.send(text, allowed_mentions=discord.AllowedMentions.none()),
    )
    from_webhook = await (await channel.create_webhook(name="Notes")).send(text, wait=True)
    pings = [(item.mention_everyone, len(item.mentions)) for item in (default, from_webhook, suppressed)]
    assert pings == [(True, 1), (False, 1), (False, 0)]


async def test_nonce_deduplicates_until_it_expires(server, channel):
    first = await channel.send("one", nonce="n")
    assert (await channel.send("one", nonce="n")).id == first.id
    await first.delete()
    assert await get_error_code(channel.send("one", nonce="n")) == 10008
    server.advance_clock(600)
    assert (await channel.send("one", nonce="n")).id != first.id


async def test_message_content_requires_intent_or_mention(server, connect_client, ann):
    without_intent, with_intent = (
        await connect_client("Blind", is_intent_allowed=False),
        await connect_client("Sighted", requests_intent=True),
    )
    garden = server.add_channel("garden", admin=ann, bots=["Blind", "Sighted"])
    waiting = [item.wait_for("message", timeout=DEFAULT_TIMEOUT_SECONDS) for item in (without_intent, with_intent)]
    post = await ann.send_post(garden, "beans")
    assert [(await item).content for item in waiting] == ["", "beans"]
    assert (await without_intent.get_channel(int(garden.id)).fetch_message(int(post.id))).content == ""
    mention = await ann.send_post(garden, f"beans <@{without_intent.user.id}>")
    assert (await without_intent.get_channel(int(garden.id)).fetch_message(int(mention.id))).content == mention.text


async def test_gateway_rejects_disabled_intent(server):
    async with discord.Client(intents=discord.Intents(message_content=True, guilds=True)) as client:
        with pytest.raises(discord.PrivilegedIntentsRequired, match="privileged intents"):
            await client.start(server.add_bot("Blind", message_content=False))


async def test_login_rejects_invalid_token(server):
    async with discord.Client(intents=discord.Intents.default()) as client:
        with pytest.raises(discord.LoginFailure, match="Improper token"):
            await client.login("wrong")


async def test_missing_permission_or_channel_returns_error_code(server, client, channel, garden_channel, ann):
    hidden = server.add_channel("hidden", admin=ann)
    assert await get_error_code(client.fetch_channel(int(hidden.id))) == 50001
    server.deny_permission(garden_channel, server.state.get_bot("Postie"), Permission.MANAGE_MESSAGES)
    assert (
        await get_error_code(
            channel.get_partial_message(int((await ann.send_post(garden_channel, "mine")).id)).delete()
        )
        == 50013
    )
    server.deny_permission(garden_channel, server.state.get_bot("Postie"), Permission.SEND)
    assert await get_error_code(channel.send("hello")) == 50013
    server.delete_channel(garden_channel)
    assert await get_error_code(channel.send("hello")) == 10003


async def test_create_webhook_rejects_invalid_names(channel):
    for name in ("Discord notes", "clyde", "n" * 81):
        assert await get_error_code(channel.create_webhook(name=name)) == 50035


async def test_create_webhook_is_limited_to_fifteen_per_channel(channel):
    for number in range(15):
        await channel.create_webhook(name=f"Notes {number}")
    assert await get_error_code(channel.create_webhook(name="One more")) == 30007


async def test_webhook_posts_under_given_username_until_deleted(channel):
    webhook = await channel.create_webhook(name="Notes")
    assert (await webhook.send("hello", username="Mira", wait=True)).author.name == "Mira"
    await webhook.delete(prefer_auth=False)
    assert await get_error_code(webhook.send("hello")) == 10015


async def test_forum_post_requires_thread_and_unarchives_it(server, client, ann):
    topic = server.add_channel("seeds", admin=ann, bots=["Postie"], kind=ChannelKind.THREAD, forum=True)
    forum_id, thread_id = map(int, topic.id.split("/"))
    webhook = await (await client.fetch_channel(forum_id)).create_webhook(name="Notes")
    assert await get_error_code(webhook.send("hello")) == 220001
    server.resolve_channel(topic).archived = True
    await webhook.send("old", thread=discord.Object(thread_id))
    assert [(post.channel.name, post.text) for post in server.list_posts()] == [("seeds", "old")]
    assert not server.resolve_channel(topic).archived


async def test_webhook_rate_limit_rejects_sixth_request(server, channel):
    webhook = await channel.create_webhook(name="Notes")
    url = f"{server.settings.api}/webhooks/{webhook.id}/{webhook.token}"
    async with aiohttp.ClientSession() as session:
        responses = [await session.post(url, json={"content": "hi"}) for _ in range(6)]
        assert [response.status for response in responses] == [204] * 5 + [429]
        assert [response.headers["X-RateLimit-Remaining"] for response in responses[:5]] == list("43210")


async def test_global_rate_limit_rejects_fifty_first_request(server, client):
    async with aiohttp.ClientSession() as session:
        headers = {"Authorization": f"Bot {server.state.get_bot('Postie').token}"}
        server.advance_clock(2)
        responses = [await session.get(f"{server.settings.api}/users/@me", headers=headers) for _ in range(51)]
        assert [response.status for response in responses] == [200] * 50 + [429]
        assert (await responses[-1].json())["global"]


async def test_injected_faults_apply_to_posts_in_order(server, channel, garden_channel):
    server.inject_fault(Fault.RATE_LIMIT, after=1)
    server.inject_fault(Fault.SERVER_ERROR)
    server.inject_fault(Fault.LOST_RESPONSE)
    await channel.send("first")
    with pytest.raises(discord.DiscordServerError, match="503"):
        await channel.send("never")
    with pytest.raises(aiohttp.ClientError, match=r"disconnected|reset"):
        await channel.send("unanswered")
    assert [call.status for call in server.calls[-4:-1]] == [200, 429, 503]
    assert [post.text for post in server.list_posts(garden_channel)] == ["first", "unanswered"]


async def test_direct_message_requires_mutual_guild_and_consent(server, client, garden_channel, bob):
    non_member = server.add_user("Eve")
    assert await get_error_code((await client.create_dm(discord.Object(non_member.id))).send("hi")) == 50278
    chat = await client.create_dm(discord.Object(bob.id))
    await chat.send("hi", file=discord.File(io.BytesIO(b"\0\xff"), "a b.bin"))
    assert bob.get_screen()[0].files == (File("a_b.bin", b"\0\xff"),)
    bob.close_direct_messages()
    assert await get_error_code(chat.send("hi")) == 50007


async def test_interaction_expires_without_response_in_three_seconds(server, invoke_command):
    late = await invoke_command()
    server.advance_clock(3.1)
    assert await get_error_code(late.response.defer()) == 10062


async def test_interaction_accepts_one_response_and_followups_until_expiry(server, invoke_command):
    interaction = await invoke_command()
    await interaction.response.defer()
    interaction.response._response_type = None
    assert await get_error_code(interaction.response.defer()) == 40060
    await interaction.followup.send("in time")
    server.advance_clock(15 * 60 + 1)
    assert await get_error_code(interaction.followup.send("too late")) == 50027


async def test_defer_determines_visibility_of_first_followup(server, invoke_command, garden_channel, ann):
    interaction = await invoke_command(garden_channel)
    await interaction.response.defer()
    await interaction.followup.send("first", ephemeral=True)
    await interaction.followup.send("second", ephemeral=True)
    assert [(displayed.text, displayed.is_private) for displayed in ann.get_screen()] == [
        ("first", False),
        ("second", True),
    ]
    assert [post.text for post in server.list_posts(garden_channel)] == ["first"]


async def test_modal_submission_cannot_open_modal(client, invoke_command, ann):
    modal = discord.ui.Modal(title="Secret").add_item(discord.ui.TextInput(label="Text"))
    modal.stop()
    await (await invoke_command()).response.send_modal(modal)
    waiting = client.wait_for("interaction", timeout=DEFAULT_TIMEOUT_SECONDS)
    await ann.fill_form(" kept ")
    submitted = await waiting
    assert submitted.data["components"][0]["components"][0]["value"] == " kept "
    assert await get_error_code(submitted.response.send_modal(modal)) == 50035


@pytest.mark.parametrize(
    ("content", "expected"),
    [
        ("**a** _b_ ||c|| `*d*` snake_case_name", "a b c *d* snake_case_name"),
        ("# title\n> quote\n\\*star\\* <@1>", "title\nquote\n*star* @somebody"),
        ("[here](https://a.example) <https://b.example/_x_>", "here https://b.example/_x_"),
        ("```\n **kept**\n```", " **kept**"),
    ],
)
def test_render_markdown_returns_visible_text(content, expected):
    assert render_markdown(content) == expected
