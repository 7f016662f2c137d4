import pytest

from lab.bots import open_environment
from shadowpost.bots.platforms import base
from shadowpost.bots.platforms.discord import DiscordAdapter
from shadowpost.sandbox.discord import FakeDiscordServer
from tests.fakes.engine import FakeEngine
from tests.integration.platforms.discord import spec
from tests.support.fake_servers import RecordingListener, disable_deadlines, freeze_clock

COMMANDS = [base.CommandInfo("send", "Send a secret"), base.CommandInfo("join", "Accept an invitation", "code")]


@pytest.fixture
async def server():
    """The fake server. After the test, every call is validated against Discord's OpenAPI file."""
    server = FakeDiscordServer()
    freeze_clock(server.state)
    await server.start()
    yield server
    await server.close()
    spec.validate_calls(server.calls)


@pytest.fixture
async def env(tmp_path):
    """The whole service."""
    async with open_environment(FakeEngine(), tmp_path) as environment:
        disable_deadlines(environment.discord)
        yield environment
    spec.validate_calls(environment.discord.calls)


@pytest.fixture
def listener(server):
    return RecordingListener(server.changes)


@pytest.fixture
async def create_bot(server, listener):
    bots = []

    def create_bot(name, token=None, *, commands=COMMANDS, message_content=True):
        token = token or server.add_bot(name, message_content=message_content)
        account = base.BotAccount(
            name, token, commands, has_message_menu=bool(commands), watches_channels=bool(commands)
        )
        bots.append(DiscordAdapter(account, server.settings, listener))
        return bots[-1]

    yield create_bot
    for bot in bots:
        await bot.stop()


@pytest.fixture
async def bot(create_bot):
    bot = create_bot("Postie")
    await bot.start()
    return bot


@pytest.fixture
def ann(server):
    return server.add_user("Ann")


@pytest.fixture
def bob(server):
    return server.add_user("Bob")


@pytest.fixture
def garden_channel(server, bot, ann, bob):
    return server.add_channel("garden", admin=ann, members=[bob], bots=["Postie"], description="Beans and leeks")
