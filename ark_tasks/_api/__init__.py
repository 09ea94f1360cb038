"""One call to the service: its URL, key, retries and errors; and walking a listing."""
