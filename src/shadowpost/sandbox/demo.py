"""`shadowpost demo`: the real service sends a secret through both fake servers, loses two posts, and recovers it."""

from collections.abc import Sequence
from pathlib import Path
from tempfile import TemporaryDirectory

from rich import box
from rich.console import Console
from rich.panel import Panel
from rich.table import Table
from rich.text import Text

from shadowpost.bots.platforms.base import Platform
from shadowpost.client.engine_protocol import Engine
from shadowpost.common.errors import RecoveryError, ShadowpostError
from shadowpost.config.models import Role
from shadowpost.core.keys import NO_KEY
from shadowpost.sandbox.discord import FakeDiscordServer
from shadowpost.sandbox.sandbox import Sandbox
from shadowpost.sandbox.telegram import FakeTelegramServer
from shadowpost.sandbox.user import DisplayedMessage, SandboxPost, SimulatedUser

SECRET = "The key is under the pot"
BOT_NAME = "Shadowpost"
REPLY_TIMEOUT_SECONDS = 600  # the slowest machines take minutes to write five shadows
CONFIGURED_ROUTES = (
    (Platform.TELEGRAM, "Soup Club", "Kitchen Notes", "cooking"),
    (Platform.TELEGRAM, "Allotment", "Garden Diary", "gardening"),
    (Platform.TELEGRAM, "Match Day", "Touchline", "football"),
    (Platform.DISCORD, "film-night", "Back Row", "movies"),
)
COLOURS = {Platform.TELEGRAM.value: "cyan", Platform.DISCORD.value: "magenta"}

UsersByPlatform = dict[str, SimulatedUser]


async def run_demo(engine: Engine, console: Console) -> None:
    console.print("Telegram and Discord are simulated on this machine. The service and the model are the real ones.")
    await engine.scan_text("Is the engine there?", [NO_KEY], repair=False)  # any download shows its progress first
    with TemporaryDirectory(prefix="shadowpost-demo-") as directory:
        async with Sandbox(engine, [FakeTelegramServer(), FakeDiscordServer()], Path(directory)) as sandbox:
            with console.status("Starting the service…"):
                ada, ben = await _set_up_sandbox(sandbox)
            printer = _DemoPrinter(console)
            posts = await _send_secret(printer, sandbox, ada[Platform.TELEGRAM])
            await _recover_secret(printer, ben, _delete_two_posts(printer, sandbox, posts))


async def _set_up_sandbox(sandbox: Sandbox) -> tuple[UsersByPlatform, UsersByPlatform]:
    ada, ben = ({platform: s.add_user(name) for platform, s in sandbox.servers.items()} for name in ("Ada", "Ben"))
    for accounts in (ada, ben):
        sandbox.add_member(*accounts.values())
        for user in accounts.values():
            user.timeout_seconds = REPLY_TIMEOUT_SECONDS
    for platform in Platform:
        sandbox.add_bot(platform, BOT_NAME, Role.SEND, Role.RECOVER)
    for platform, name, carrier, topic in CONFIGURED_ROUTES:
        sandbox.add_bot(platform, carrier, Role.CARRY)
        channel = sandbox.servers[platform].add_channel(
            name, admin=ada[platform], members=[ben[platform]], bots=[carrier]
        )
        sandbox.add_route(channel, carrier, topic)
    # The fifth route is opted in from the chat, so the bot makes a webhook to carry it.
    admin, reader = ada[Platform.DISCORD], ben[Platform.DISCORD]
    channel = sandbox.servers[Platform.DISCORD].add_channel("music", admin=admin, members=[reader], bots=[BOT_NAME])
    await sandbox.start()
    await admin.run_command("route", channel=channel)
    await admin.press_button("Opt in for Home")
    await admin.wait_for_reply("Opted in")
    return ada, ben


async def _send_secret(printer: _DemoPrinter, sandbox: Sandbox, ada: SimulatedUser) -> list[SandboxPost]:
    printer.print_step("Ada sends a secret to her circle, 3 of 5")
    await ada.run_command("send", "3 of 5")
    await ada.press_button("Home")
    await ada.wait_for_reply("next message")
    printer.print_action(ada, f"runs /send, chooses her circle and types “{SECRET}”")
    await ada.fill_form(SECRET)
    await printer.print_reply(ada, r"^Preview", "Writing five shadows…")
    printer.print_action(ada, "presses Post")
    await ada.press_button("Post")
    await ada.wait_for_reply("all 5 shadows are up")
    posts = [post for server in sandbox.servers.values() for post in server.list_posts()]
    printer.print_step("Five accounts post in five channels")
    printer.print_posts(posts)
    return posts


def _delete_two_posts(printer: _DemoPrinter, sandbox: Sandbox, posts: Sequence[SandboxPost]) -> list[SandboxPost]:
    printer.print_step("Two posts are deleted")
    for server in sandbox.servers.values():
        post = next(post for post in posts if post.channel.platform == server.platform)
        server.delete_post(post)
        printer.console.print(Text.assemble(("✗ ", "red"), f"{post.account}'s post in {_format_channel(post)} is gone"))
    return [post for server in sandbox.servers.values() for post in server.list_posts()]


async def _recover_secret(printer: _DemoPrinter, ben: UsersByPlatform, posts: Sequence[SandboxPost]) -> None:
    printer.print_step("Ben forwards the other three")
    for post_number, post in enumerate(posts, 1):
        user = ben[post.channel.platform]
        printer.print_action(user, f"forwards the post from {post.channel.name}")
        await user.forward_posts(post)
        displayed = await printer.print_reply(user, f"^{post_number} of 3", "Reading…")
    printer.print_action(user, "presses Reveal")
    await user.press_button("Reveal", displayed)
    revealed = await user.wait_for_reply("^Here is")
    secret = revealed.text.splitlines()[-1]
    if secret != SECRET:
        raise RecoveryError("The recovered secret differs from the one that the demo sent.")
    printer.print_step("The secret is back")
    printer.console.print(Panel(Text(secret, "bold green"), border_style="green", padding=(1, 4), expand=False))


def _format_channel(post: SandboxPost) -> str:
    return f"{post.channel.name} ({post.channel.platform.title()})"


class _DemoPrinter:
    """Prints the demo. Chat text is wrapped in `Text`, so that Rich does not parse it as markup."""

    def __init__(self, console: Console) -> None:
        self.console = console
        self._step_count = 0

    def print_step(self, title: str) -> None:
        self._step_count += 1
        self.console.line()
        self.console.rule(Text(f"{self._step_count}. {title}", "bold"), align="left", style="dim")

    def print_action(self, user: SimulatedUser, action: str) -> None:
        actor = f"{user.name} on {user.platform.title()}"
        self.console.print(Text.assemble((actor, f"bold {COLOURS[user.platform]}"), f" {action}"))

    async def print_reply(self, user: SimulatedUser, expected: str, status_text: str) -> DisplayedMessage:
        """Print the bot's next reply. Raise `ShadowpostError` with its text if it does not match `expected`."""
        with self.console.status(status_text):
            displayed = await user.wait_for_reply(r"^(?!Writing|There is a secret)\S")
        if not displayed.matches(expected):
            raise ShadowpostError(f"The demo stopped, because the bot answered: {displayed.text}")
        buttons = Text(" ").join(Text(f"[{label}]", "bold") for label in displayed.buttons)
        body = Text("\n").join([Text(displayed.text), buttons])
        self.console.print(Panel(body, title=displayed.account, title_align="left", border_style="dim", expand=False))
        return displayed

    def print_posts(self, posts: Sequence[SandboxPost]) -> None:
        table = Table("Account", "Channel", "Post", box=box.SIMPLE_HEAD, leading=1, pad_edge=False, show_edge=False)
        for post in posts:
            table.add_row(
                Text(post.account, "bold"), Text(_format_channel(post), COLOURS[post.channel.platform]), Text(post.text)
            )
        self.console.print(table)
