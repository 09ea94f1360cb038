"""The sync client. It only delegates, and `_async.py` mirrors it."""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any, Self

import httpx

from ._api import session as sessions
from ._api.config import Key
from ._api.requester import Params, Requester
from ._io.blocking import BlockingPort, run
from ._io.clock import Clock
from ._sync_session import Session
from ._tasks.shared_poll import SharedPolls
from .models.policies import PollPolicy, RetryPolicy


class ArkTasks:
    """A client for Ark sessions. Threads may share it. Close it, or use it in `with`.

    Args:
        api_key: Defaults to `ARK_API_KEY`.
        base_url: Defaults to `ARK_BASE_URL`, and then to `VOLCENGINE_URL`.
        timeout: Bounds one attempt of one request. For streams and downloads it bounds the wait
            for headers, and a download also fails after this much silence.
        retry: How one request is retried.
        poll: How often tasks are read while waiting.
        http_client: Carries every request if given, and is not closed with this client.
        clock: For tests in virtual time.

    Raises:
        ConfigurationError: The key or the base URL is missing or malformed.
    """

    def __init__(
        self,
        *,
        api_key: str | None = None,
        base_url: str | None = None,
        timeout: float = 30,
        retry: RetryPolicy = RetryPolicy(),
        poll: PollPolicy = PollPolicy(),
        http_client: httpx.Client | None = None,
        clock: Clock | None = None,
    ) -> None:
        key = Key(api_key)
        del api_key  # Error reporters show a frame's locals.
        port = BlockingPort(clock or Clock(), http_client)
        self._requester = Requester(port, key, base_url, timeout, retry, poll)
        self._polls = SharedPolls(port)
        self._answers: dict[tuple[str, str], None] = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(base_url={self.base_url!r})"

    def __enter__(self) -> Self:
        self._requester.port.check()
        return self

    def __exit__(self, *exc_info: object) -> None:
        self.close()

    @property
    def base_url(self) -> str:
        """The URL that all paths are under."""
        return self._requester.base_url

    def close(self) -> None:
        """Close the connections. Open streams and waits end with `ClientClosedError`."""
        return run(self._requester.port.close())

    def session(self, session_id: str) -> Session:
        """A handle on a session. It makes no request."""
        return Session(self, session_id)

    def create_session(
        self, agent: str | Mapping[str, object], environment_id: str, *, title: str | None = None
    ) -> Session:
        """Create an idle session. `agent` is an id, or the service's object for one version."""
        return self.session(
            run(sessions.create_session(self._requester, agent, environment_id, title))
        )

    def request(
        self, method: str, path: str, *, params: Params | None = None, json: object = None
    ) -> Any:
        """Call any other endpoint under the base URL, and return its parsed JSON.

        The client's key, errors and retry rules apply. Only GET and HEAD count as reads.
        """
        return run(self._requester.request(method, path, params, json))
