"""The life of a session, from creation to deletion, and the files that go into it."""
