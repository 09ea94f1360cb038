"""Reading, waiting for and cancelling tasks, and fetching what they made."""
