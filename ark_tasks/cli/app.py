"""The list of commands."""

from importlib import import_module

import typer

from .options import spread

_COMMANDS = {
    "run": "turns.run",
    "follow": "turns.follow",
    "confirm": "turns.confirm",
    "interrupt": "turns.interrupt",
    "list": "tasks.list_tasks",
    "get": "tasks.get",
    "wait": "tasks.wait",
    "cancel": "tasks.cancel",
    "events": "events.events",
    "upload": "files.upload",
    "outputs": "files.outputs",
    "download": "files.download",
    "sessions list": "sessions.list_sessions",
    "sessions create": "sessions.create",
    "sessions archive": "sessions.archive",
    "sessions delete": "sessions.delete",
    "demo": "simulated.demo",
    "fake-server": "simulated.fake_server",
}


def build(arguments: list[str]) -> typer.Typer:
    """Only the command that `arguments` name is loaded, so that the others cost it no time."""
    app = _group("Run Ark agents, and follow their tasks and events. The key is ARK_API_KEY.")
    sessions = _group("List, create, archive and delete sessions.")
    named = [name for name in _COMMANDS if name.split()[:1] == arguments[:1]]
    for name in named or _COMMANDS:
        module, function = _COMMANDS[name].split(".")
        command = spread(getattr(import_module(f".{module}", __package__), function))
        (sessions if " " in name else app).command(name.split()[-1])(command)
    if sessions.registered_commands:
        app.add_typer(sessions, name="sessions")
    return app


def _group(description: str) -> typer.Typer:
    return typer.Typer(
        help=description,
        callback=lambda: None,  # Without one, typer makes a lone command the whole program.
        add_completion=False,
        no_args_is_help=True,
        pretty_exceptions_enable=False,
        rich_markup_mode=None,
        context_settings={"help_option_names": ["-h", "--help"]},
    )
