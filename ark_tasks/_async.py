"""The asyncio client. It only delegates, and mirrors `_sync.py`."""

from __future__ import annotations

import os
from collections.abc import Callable, Iterable, Mapping
from typing import IO, TYPE_CHECKING, Any, Self

import httpx

from ._api.config import Key
from ._api.requester import Params, Requester
from ._api.session import SessionRef
from ._async_iterators import AsyncListing
from ._async_session import AsyncSession
from ._io.aio import AsyncPort
from ._io.clock import Clock
from ._tasks.shared_poll import SharedPolls
from .models.policies import PollPolicy, RetryPolicy
from .models.sessions import SessionInfo, UploadedFile

if TYPE_CHECKING:
    from ._events.sending import Answers


class AsyncArkTasks:
    """A client for Ark sessions. Tasks may share it. Close it, or use it in `async with`.

    Args:
        api_key: Defaults to `ARK_API_KEY`.
        base_url: Defaults to `ARK_BASE_URL`, and then to `VOLCENGINE_URL`.
        timeout: Bounds one attempt of one request. For streams and downloads it bounds the wait
            for headers, and a download or an upload fails after this much silence.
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
        http_client: httpx.AsyncClient | None = None,
        clock: Clock | None = None,
    ) -> None:
        key = Key(api_key)
        del api_key  # Error reporters show a frame's locals.
        port = AsyncPort(clock or Clock(), http_client)
        self._requester = Requester(port, key, base_url, timeout, retry, poll)
        self._polls = SharedPolls(port)
        self._answers: Answers = {}

    def __repr__(self) -> str:
        return f"{type(self).__name__}(base_url={self.base_url!r})"

    async def __aenter__(self) -> Self:
        self._requester.port.check()
        return self

    async def __aexit__(self, *exc_info: object) -> None:
        await self.close()

    @property
    def base_url(self) -> str:
        """The URL that all paths are under."""
        return self._requester.base_url

    async def close(self) -> None:
        """Close the connections. Open streams and waits end with `ClientClosedError`."""
        return await self._requester.port.close()

    aclose = close

    def session(self, session_id: str) -> AsyncSession:
        """A handle on a session. It makes no request."""
        return AsyncSession(self, SessionRef(self._requester, session_id))

    async def create_session(
        self,
        agent: str | Mapping[str, object],
        environment_id: str | Mapping[str, object],
        *,
        title: str | None = None,
        tags: Mapping[str, str] | None = None,
        resources: Iterable[UploadedFile | Mapping[str, object]] | None = None,
        vault_ids: Iterable[str] | None = None,
        key: str | None = None,
    ) -> AsyncSession:
        """Create a session, once, even if the reply is lost. It starts no work.

        Args:
            agent: An id, or the service's object for one version or for overrides.
            environment_id: An id, or the service's object for overrides.
            tags: Up to 19, or 17 with a `key`. The library adds its own.
            resources: Uploads to mount, or the service's objects for any kind of resource.
            key: Any text. If the account has a live session with this key, that one is returned
                and the other arguments are not used. Callers that race get the same session.
        """
        from ._sessions.creating import NewSession
        from ._sessions.keys import open_session

        new = NewSession(
            self._requester, agent, environment_id, title, tags, resources, vault_ids, key
        )
        return AsyncSession(self, await open_session(self._requester, new))

    def list_sessions(
        self,
        *,
        agent_id: str | None = None,
        status: str | Iterable[str] | None = None,
        tags: Mapping[str, str] | None = None,
        include_archived: bool = False,
    ) -> AsyncListing[SessionInfo, str]:
        """The account's sessions, newest first, each once, read lazily.

        A session must have all of `tags`, where an empty value matches any. Archived and other
        terminated sessions need `include_archived`, or `terminated` as a `status`.
        """
        from ._sessions.listing import check_statuses, walk_sessions

        statuses = check_statuses(status)
        return AsyncListing(
            lambda: walk_sessions(
                self._requester,
                agent_id=agent_id,
                statuses=statuses,
                tags=tags,
                include_archived=include_archived,
            )
        )

    async def upload_file(
        self,
        source: str | os.PathLike[str] | IO[bytes],
        *,
        name: str | None = None,
        timeout: float | None = None,
        on_progress: Callable[[int, int], object] | None = None,
    ) -> UploadedFile:
        """Upload a path, or a binary file from its start, and return once the service can use it.

        `on_progress` is called with the bytes so far and the total. The client's own `timeout`
        bounds only a silence, so a slow upload goes on.

        Raises:
            FileNotFoundError: There is no such file. Nothing was sent.
            ValueError: The file is over 512 MiB, or has no usable name. Nothing was sent.
            UploadError: The service could not process the file.
            WaitTimeoutError: `timeout` seconds passed.
        """
        from ._sessions.uploading import upload_file

        return await upload_file(self._requester, source, name, timeout, on_progress)

    async def request(
        self, method: str, path: str, *, params: Params | None = None, json: object = None
    ) -> Any:
        """Call any other endpoint under the base URL, and return its parsed JSON.

        The client's key, errors and retry rules apply. Only GET and HEAD count as reads.
        """
        return await self._requester.request(method, path, params, json)
