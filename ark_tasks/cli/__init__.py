"""The `ark-tasks` command."""

import sys
from importlib.util import find_spec


def main() -> None:
    if not (find_spec("typer") and find_spec("rich")):
        print(
            "The command line needs the 'cli' extra. From a clone of ark_tasks, run:\n"
            '    pip install ".[cli]"',
            file=sys.stderr,
        )
        sys.exit(2)
    from .app import build

    build(sys.argv[1:])(prog_name="ark-tasks")
