import pytest

from shadowpost.bots.platforms.base import BotAccount, CommandInfo
from shadowpost.bots.platforms.telegram import TelegramAdapter
from shadowpost.config.models import TelegramSettings
from shadowpost.sandbox.telegram import FakeTelegramServer
from tests.integration.platforms.telegram import spec
from tests.support.fake_servers import RecordingListener


@pytest.fixture
async def telegram():
    """The fake server. After the test, every call is validated against the specification."""
    server = FakeTelegramServer()
    await server.start()
    yield server
    await server.close()
    spec.validate_calls(server)


@pytest.fixture
def listener(telegram):
    return RecordingListener(telegram.changes)


@pytest.fixture
async def create_bot(telegram, listener):
    """Return a factory of adapters, by default interactive and watching. The same `name` gets the same token."""
    bots, tokens = [], {}

    def create_bot(name="Courier", **account):
        tokens[name] = tokens.get(name) or telegram.add_bot(name)
        commands = [CommandInfo(command, command.title()) for command in ("send", "route")]
        account = {"token": tokens[name], "commands": commands, "watches_channels": True} | account
        bots.append(TelegramAdapter(BotAccount(name, **account), TelegramSettings(api=telegram.url), listener))
        return bots[-1]

    yield create_bot
    for bot in bots:
        await bot.stop()


@pytest.fixture
async def bot(create_bot):
    bot = create_bot()
    await bot.start()
    return bot


@pytest.fixture
async def ada(telegram, bot, listener):
    """A user who has started the bot."""
    ada = telegram.add_user("Ada")
    await ada.run_command("start")
    await listener.next_event()
    return ada
