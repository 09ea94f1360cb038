"""One turn, put together from events and tasks."""
