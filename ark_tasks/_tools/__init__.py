"""The application's part in a turn: its own tools, and its say on the agent's calls."""
