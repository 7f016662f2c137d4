"""/status checks the posts on the platform."""

from tests.integration.flows.steps import run_command


async def test_status_counts_only_the_posts_that_still_exist(app):
    await app.send_secret()
    await run_command(app.ada, "status", "all 3 shadows are up")
    first, *others = app.list_shadows()
    app.server.delete_post(first)
    await run_command(
        app.ada, "status", f"only 2 of 3 shadows are up.*That is enough.*deleted from {first.channel.name}"
    )
    for post in others:
        app.server.delete_post(post)
    await run_command(app.ada, "status", "only 0 of 3 shadows are up.*NOT enough.*Somebody deleted 3")


async def test_status_reports_post_that_cannot_be_checked(app):
    await app.send_secret()
    app.server.ban_carriers(app.channels[0])
    await run_command(app.ada, "status", "2 of 3 shadows are known to be up.*could not be checked in cooking")
