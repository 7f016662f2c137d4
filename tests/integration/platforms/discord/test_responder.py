"""Incoming events and private responses."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord.render import escape_markdown
from shadowpost.sandbox.discord import payloads
from shadowpost.sandbox.discord.client import render_markdown
from shadowpost.sandbox.user import ChannelKind
from tests.support.fake_servers import to_channel

FORM = base.Form("secret:1", "Your secret", "A secret message", is_multiline=True, accepts_file=True)


async def test_command_in_thread_gets_private_replies(server, bot, listener, ann):
    thread = server.add_channel("seeds", admin=ann, bots=["Postie"], kind=ChannelKind.THREAD)
    await ann.run_command("join", "two words", channel=thread)
    responder, event = await listener.next_event()
    assert (event, responder.user.id, responder.channel) == (
        base.CommandEvent("join", "two words"),
        ann.id,
        to_channel(thread),
    )
    await responder.send_reply(base.Message("one"))
    await responder.send_reply(base.Message("two"))
    assert [(displayed.text, displayed.is_private) for displayed in ann.get_screen()] == [("one", True), ("two", True)]
    assert server.list_posts() == []


@pytest.mark.parametrize("pasted", ["/join ABC", "/join code: ABC"])
async def test_pasted_text_is_command_only_if_name_is_known(bot, listener, ann, pasted):
    await ann.send_text(pasted)
    assert (await listener.next_event())[1] == base.CommandEvent("join", "ABC")
    await ann.send_text("/etc/hosts")
    assert (await listener.next_event())[1] == base.MessageEvent("/etc/hosts", [])


async def test_form_returns_untrimmed_text_and_cannot_open_another_form(bot, listener, ann):
    await ann.run_command("send")
    assert await (await listener.next_event())[0].open_form(FORM)
    await ann.fill_form(" a\tsecret\n")
    responder, event = await listener.next_event()
    assert (event.action, event.text, event.uploads) == ("secret:1", " a\tsecret\n", [])
    assert not await responder.open_form(FORM)


async def test_form_returns_uploaded_file(bot, listener, ann):
    await ann.run_command("send")
    await (await listener.next_event())[0].open_form(FORM)
    await ann.wait_for_message("A secret message")
    await ann.upload_file(base.File("key.bin", b"\0\xff"))
    (upload,) = (await listener.next_event())[1].uploads
    assert (upload.name, upload.size_bytes, await upload.read()) == ("key.bin", 2, b"\0\xff")


async def test_long_paste_arrives_as_upload(bot, listener, ann):
    await ann.send_text("word " * 500)
    responder, event = await listener.next_event()
    await responder.acknowledge_event()
    assert await event.uploads[0].read() == b"word " * 500


async def test_buttons_forms_and_message_refs_work_after_restart(server, bot, create_bot, listener, ann):
    await ann.run_command("send")
    buttons = [base.Button(f"Topic {number}", "a" * 64) for number in range(25)]
    message_ref = await (await listener.next_event())[0].send_reply(base.Message("Pick", buttons))
    await ann.press_button("Topic 23")
    await (await listener.next_event())[0].open_form(FORM)
    await bot.stop()
    restarted_bot = create_bot("Postie", server.state.get_bot("Postie").token)
    await restarted_bot.start()
    await ann.fill_form("typed meanwhile")
    assert (await listener.next_event())[1].text == "typed meanwhile"
    await ann.press_button("Topic 7")
    assert (await listener.next_event())[1] == base.ButtonEvent("a" * 64)
    await restarted_bot.edit_message(message_ref, base.Message("Here", file=base.File("secret.bin", b"\1")))
    assert [(s.text, s.buttons, s.files) for s in ann.get_screen()] == [("Here", (), (base.File("secret.bin", b"\1"),))]
    await restarted_bot.edit_message(message_ref, base.Message("Gone"))
    assert ann.get_screen()[0].files == ()
    await restarted_bot.delete_message(message_ref)
    assert ann.get_screen() == []
    with pytest.raises(base.NotFoundError, match="code 10008"):
        await restarted_bot.delete_message(message_ref)


async def test_replaced_direct_message_ref_outlives_interaction_token(server, bot, garden_channel, listener, bob):
    await bot.send_direct_message(bob.id, base.Message("Ready", [base.Button("Collect", "collect")]))
    await bob.press_button("Collect")
    responder, _ = await listener.next_event()
    direct_ref, ephemeral_ref = (
        await responder.replace_message(base.Message("Collected")),
        await responder.send_reply(base.Message("More")),
    )
    assert [displayed.text for displayed in bob.get_screen()] == ["Collected", "More"]
    server.advance_clock(3600)
    await bot.delete_message(direct_ref)
    with pytest.raises(base.NotFoundError, match="code 50027"):
        await bot.delete_message(ephemeral_ref)


async def test_closed_direct_messages_raise_but_commands_get_replies(bot, garden_channel, listener, bob):
    bob.close_direct_messages()
    with pytest.raises(base.PermanentError, match="code 50007"):
        await bot.send_direct_message(bob.id, base.Message("hello"))
    await bob.run_command("send", channel=garden_channel)
    await (await listener.next_event())[0].send_reply(base.Message("still here"))
    assert (await bob.wait_for_reply()).is_private


async def test_replies_fall_back_to_direct_messages_after_followup_limit(server, bot, listener, ann):
    foreign = server.add_channel("elsewhere", admin=ann)
    await ann.run_command("send", channel=foreign)
    responder, _ = await listener.next_event()
    for number in range(8):
        await responder.send_reply(base.Message(str(number)))
    assert [(displayed.text, displayed.is_private) for displayed in ann.get_screen()] == [
        (str(number), True) for number in range(8)
    ]
    assert server.list_posts() == []


async def test_reply_is_delivered_after_missed_acknowledgement(server, bot, garden_channel, listener, bob):
    await bob.run_command("send", channel=garden_channel)
    responder, _ = await listener.next_event()
    server.advance_clock(4)
    await responder.send_reply(base.Message("late"))
    assert [(displayed.text, displayed.is_private) for displayed in bob.get_screen()] == [("late", True)]


async def test_message_menu_works_without_content_intent(server, create_bot, listener, ann, caplog):
    await create_bot("Blind", message_content=False).start()
    assert "Message Content intent" in caplog.text
    post = await ann.send_post(server.add_channel("garden", admin=ann, bots=["Blind"]), "The beans came up.")
    await ann.use_message_menu(post)
    assert (await listener.next_event())[1] == base.MessageEvent(post.text, [], is_forwarded=True, is_from_menu=True)


async def test_text_is_never_markup_or_mention(server, bot, garden_channel, listener, ann):
    text = f"# @everyone <@{ann.id}> **b** _i_ `c` ||s|| [x](https://a.example/b_c_d) :wave: \\\n> q\n1. one\n- two"
    await bot.send_direct_message(ann.id, base.Message(text, verbatim="*a* @here\n\\_"))
    assert ann.get_screen()[0].text == text + "\n*a* @here\n\\_"
    webhook = await bot.create_webhook(to_channel(garden_channel), "Notes")
    for carrier in (None, webhook):
        await bot.create_post(to_channel(garden_channel), text, "n", carrier)
    sent = [message for channel in server.state.channels.values() for message in channel.messages.values()]
    assert [(message.mentions, message.mentions_everyone) for message in sent] == [([], False)] * 3


async def test_text_over_limit_after_escaping_arrives_as_file(bot, garden_channel, ann):
    await bot.send_direct_message(ann.id, base.Message("*" * 1800, verbatim="v" * 100))
    (displayed,) = ann.get_screen()
    assert (displayed.files[0].data, displayed.text) == (b"*" * 1800, "v" * 100)


@settings(max_examples=300)
@given(st.lists(st.sampled_from([*"*_~|`\\<>[]()#-:@1. \na", "```", "https://a.example/_b", "<@1>"])).map("".join))
def test_escaped_text_renders_as_written(text):
    assert render_markdown(escape_markdown(text)) == text


async def test_unknown_message_type_is_delivered_but_pin_is_not(server, bot, listener, ann):
    await ann.send_text("first")
    await listener.next_event()
    (session,) = server.state.sessions
    data = session.events[-1]["d"]
    session.dispatch_event("MESSAGE_CREATE", data | {"type": 6, "content": "pinned"})
    session.dispatch_event("MESSAGE_CREATE", data | {"type": 250, "content": "future"})
    assert (await listener.next_event())[1].text == "future"


async def test_message_menu_in_chat_between_users_replies_privately(bot, listener, ann, bob):
    await ann.use_message_menu(await bob.send_direct_message(ann, "The beans came up early."))
    responder, event = await listener.next_event()
    assert (event.text, event.is_from_menu, responder.channel) == ("The beans came up early.", True, None)
    await responder.send_reply(base.Message("Found one", [base.Button("Reveal", "reveal")]))
    await ann.press_button("Reveal")
    responder, _ = await listener.next_event()
    await responder.replace_message(base.Message("The secret"))
    await responder.send_reply(base.Message("More"))
    assert [displayed.text for displayed in ann.get_screen()] == ["The beans came up early.", "The secret", "More"]
    assert [displayed.text for displayed in bob.get_screen()] == ["The beans came up early."]


@pytest.mark.parametrize(("installs", "expected"), [({"0": {}, "1": {}}, [0, 1, 2]), ({"0": {}}, [0, 1])])
async def test_private_channels_are_declared_only_with_user_install(
    server, create_bot, monkeypatch, installs, expected
):
    application = payloads.build_application
    monkeypatch.setattr(
        payloads, "build_application", lambda bot: application(bot) | {"integration_types_config": installs}
    )
    await create_bot("Postie").start()
    contexts = {command["name"]: command["contexts"] for command in server.state.get_bot("Postie").commands}
    assert contexts == {"send": [0, 1], "join": [0, 1], "Collect shadow": expected}
