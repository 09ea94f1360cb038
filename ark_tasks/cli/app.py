"""The list of commands."""

import typer

from . import events, simulated, tasks

app = typer.Typer(
    help="List, wait for and cancel Ark tasks, and follow events. The key is ARK_API_KEY.",
    add_completion=False,
    no_args_is_help=True,
    pretty_exceptions_enable=False,
    rich_markup_mode=None,
    context_settings={"help_option_names": ["-h", "--help"]},
)
app.command("list")(tasks.list_tasks)
app.command()(tasks.get)
app.command()(tasks.wait)
app.command()(tasks.cancel)
app.command()(events.events)
app.command()(events.run)
app.command()(tasks.outputs)
app.command()(tasks.download)
app.command()(simulated.demo)
app.command("fake-server")(simulated.fake_server)
