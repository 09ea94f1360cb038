"""`python -m ark_tasks` is the `ark-tasks` command."""

from .cli import main

main()
