"""The driver of the flow tests, and the steps that they share."""

from shadowpost.bots.platforms.base import File
from shadowpost.config.models import Role
from shadowpost.sandbox.user import ChannelKind

BOT_NAME = "Shadowpost"
CARRIERS = {"telegram": ("Second", "Third"), "discord": ()}  # on Discord the bot makes webhooks
SECRET = "the otter swims at nine"
NO_SHADOWS_REPLY = "I found no shadows"
DAY_SECONDS = 24 * 3600


class AppDriver:
    """One platform's bots and users. The interactive bot has `roles`, by default all."""

    def __init__(self, sandbox, platform, *roles):
        sandbox.add_bot(platform, BOT_NAME, *roles)
        for carrier in CARRIERS[platform]:
            sandbox.add_bot(platform, carrier, Role.CARRY)
        self.sandbox = sandbox
        self.platform = platform
        self.server = sandbox.servers[platform]
        self.ada, self.ben, self.eve = map(self.server.add_user, ("Ada", "Ben", "Eve"))
        self.channels = []

    async def start(self, *others):
        apps = [self, *others]
        self.sandbox.add_member(*(app.ada for app in apps), operator=True)
        self.sandbox.add_member(*(app.ben for app in apps))
        await self.sandbox.start()
        for user in [user for app in apps for user in (app.ada, app.ben)]:
            await run_command(user, "start", "Hello")

    def set_limits(self, **limits):
        """Override `limits`. Call this before the service starts."""
        self.sandbox.limits = self.sandbox.limits.model_copy(update=limits)

    def add_channel(self, name, *, admin=None, kind=ChannelKind.CHANNEL, members=None, **options):
        admin = admin or self.ada
        other_users = [user for user in (self.ada, self.ben, self.eve) if user is not admin]
        bots = [BOT_NAME, *CARRIERS[self.platform]]
        members = other_users if members is None else members
        return self.server.add_channel(name, admin=admin, members=members, bots=bots, kind=kind, **options)

    async def add_routes(self, *names, scope="Home", **options):
        for name in names or ("cooking", "gardening", "football"):
            self.channels.append(self.add_channel(name, **options))
            await opt_in(self.ada, self.channels[-1], scope)

    def list_shadows(self, channel=None):
        return [post for post in self.server.list_posts(channel) if post.text.startswith("Talking of")]

    async def send_secret(self, secret=SECRET, *, to="Home", numbers=""):
        """Send `secret` as Ada, run the jobs that follow, and return the receipt."""
        await create_draft(self.ada, secret, to=to, numbers=numbers)
        await self.ada.press_button("Post")
        receipt = await self.ada.wait_for_reply("shadows are up")
        await self.sandbox.advance_clock()
        return receipt

    async def advance_in_steps(self, seconds, step_seconds=8):
        """Advance the clock by `seconds` in steps, so that the service's retries and timers run."""
        for _ in range(0, seconds, step_seconds):
            await self.sandbox.advance_clock(step_seconds)


async def run_command(user, command, expected, argument="", channel=None):
    await user.run_command(command, argument, channel=channel)
    return await user.wait_for_reply(expected)


async def press_button(user, label, expected, on=None):
    await user.press_button(label, on)
    return await user.wait_for_reply(expected)


async def submit_form(user, content):
    """Wait for the bot's prompt, and submit `content`, which is text or a file."""
    await user.wait_for_reply("next message|as text or a file|text, or a file|a name for")
    await (user.upload_file(content) if isinstance(content, File) else user.fill_form(content))


async def create_draft(user, secret=SECRET, *, to="Home", numbers="", expected="^Preview"):
    await user.press_button(to, await run_command(user, "send", "Who is it for", numbers))
    await submit_form(user, secret)
    return await user.wait_for_reply(expected)


async def opt_in(user, channel, scope="Home"):
    panel = await run_command(user, "route", "the topic is", channel=channel)
    return await press_button(user, f"Opt in for {scope}", "Opted in", panel)


async def forward_posts(user, posts, expected="That is enough"):
    await user.forward_posts(*posts)
    return await user.wait_for_reply(expected)


async def paste_posts(user, posts, expected="That is enough"):
    await user.send_text("\n\n".join(post.text for post in posts))
    return await user.wait_for_reply(expected)


async def reveal_secret(user, on=None):
    """Press Reveal, and return the secret's bytes as the user would save them."""
    displayed = await press_button(user, "Reveal", "^Here is", on)
    assert displayed.is_private
    return displayed.files[0].data if displayed.files else displayed.text.split("minutes.", 1)[1].lstrip("\n").encode()


async def collect_secret(user):
    return await reveal_secret(user, await press_button(user, "Collect", "That is enough"))


async def open_circle(user, name):
    return await press_button(user, name, f"^Circle: {name}", await run_command(user, "circle", "A circle is"))


async def create_circle(user, name):
    await user.press_button("New circle", await run_command(user, "circle", "A circle is"))
    await submit_form(user, name)
    await user.wait_for_reply(f"^Circle: {name}")


async def create_invitation(user, circle):
    return (await press_button(user, "Invite", "works once", await open_circle(user, circle))).text


async def add_to_circle(owner, circle, invitee):
    await invitee.accept_invitation(await create_invitation(owner, circle))
    await invitee.wait_for_reply(f"You have joined {circle}")


async def promote_guest(operator, guest):
    """Request full membership as `guest`, and approve it as `operator`."""
    await press_button(
        guest, "Ask to be a full member", "I have asked", await run_command(guest, "send", "You are a guest")
    )
    question = await press_button(operator, "Make a full member", "^Make ", await operator.wait_for_reply("asks to be"))
    await press_button(operator, "Yes, make them one", "a full member now", question)
    await guest.wait_for_reply("made you a full member")


async def export_key_file(user, circle="Home"):
    await user.press_button("Export", await open_circle(user, circle))
    return (await press_button(user, "Yes, export", "The key file\\.")).files[0].data.decode()


def get_screen_text(user):
    return "\n".join(displayed.text for displayed in user.get_screen())
