"""Following a session's events without loss or repeat, and sending it input."""
