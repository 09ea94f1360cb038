"""Creating one session, and finding it again if the reply is lost."""

import hashlib
import os
from collections.abc import Iterable, Mapping
from typing import Any

from .._api.arguments import check_id, check_key
from .._api.failures import explain
from .._api.requester import Requester, encode_body, parse
from .._api.retry import is_unclear
from .._io.clock import Deadline
from ..errors import ArkTasksError, ClientClosedError
from ..models.sessions import SessionInfo, UploadedFile
from .calls import poll
from .listing import walk_sessions
from .mount_paths import MAX_MOUNTS, check_mount_path
from .tags import CHOSEN, CREATION, KEY, MAX_TAGS, OURS, check_tags, on_wire

Resource = UploadedFile | Mapping[str, object]

_SEARCH = 60.0
"""How long to look for a session after an unclear reply. How late it can be listed is not known."""
_MOST = {"file": MAX_MOUNTS, "memory_store": 10}


class NewSession:
    """What a session is to be created with, checked before any request."""

    def __init__(
        self,
        requester: Requester,
        agent: str | Mapping[str, object],
        environment: str | Mapping[str, object],
        title: str | None,
        tags: Mapping[str, str] | None,
        resources: Iterable[Resource] | None,
        vault_ids: Iterable[str] | None,
        key: str | None,
    ) -> None:
        self._requester = requester
        self._agent_id = _id_of("agent", agent)
        environment_id = _id_of("environment", environment)
        fields: dict[str, object] = {
            "agent": _override(agent, self._agent_id) or self._agent_id,
            "environment": _override(environment, environment_id),
            "environment_id": environment_id if isinstance(environment, str) else None,
            "title": _check_title(title),
            "resources": _check_resources(resources),
            "vault_ids": _check_vault_ids(vault_ids),
        }
        self._fields = {name: value for name, value in fields.items() if value is not None}
        self.key_digest = None if key is None else _digest_of(key)
        if self.key_digest is None:
            self._tags = _check_room(check_tags(tags), [CREATION])
        else:
            self._tags = _check_room(check_tags(tags), [CREATION, KEY, CHOSEN])
            self._tags[KEY] = self.key_digest
        self._body("")  # What cannot be sent is refused now.

    async def create(self, deadline: Deadline) -> SessionInfo:
        """Ask once. After an error for which `is_unclear` holds, the session may yet turn up."""
        requester, token = self._requester, os.urandom(16).hex()
        headers = {"Idempotency-Key": token}  # Not documented, but the vendor's Go SDK sends it.
        try:
            body = self._body(token)
            reply = await requester.call("POST", "/sessions", deadline, body=body, headers=headers)
            return parse(SessionInfo.model_validate_json, reply, "POST /sessions")
        except ArkTasksError as error:
            if not is_unclear(error):
                raise
            unclear = error
        try:
            found = await poll(requester, lambda: self._find(token, deadline), deadline, _SEARCH)
            outcome = f"No such session was listed within {_SEARCH:g} s."
        except ClientClosedError:
            raise
        except ArkTasksError as error:
            found, outcome = None, f"Looking for the session failed too: {error}"
        if found is None:
            raise explain(unclear, f"{outcome} If it exists, it has the tag {CREATION}={token}.")
        return found

    def _body(self, token: str) -> bytes:
        return encode_body(self._fields | {"tags": on_wire(self._tags | {CREATION: token})})

    async def _find(self, token: str, deadline: Deadline) -> SessionInfo | None:
        tags = {CREATION: token}
        walk = walk_sessions(self._requester, deadline, agent_id=self._agent_id, tags=tags)
        while not walk.done:
            if found := (await walk.next_page()).items:
                return found[0]
        return None


def _digest_of(key: str) -> str:
    return hashlib.sha256(check_key(key).encode(errors="surrogatepass")).hexdigest()[:32]


def _id_of(kind: str, given: Any) -> str:
    if isinstance(given, Mapping):
        if "id" not in given:
            raise ValueError(f"The {kind} object needs the 'id' of the {kind} that it is based on.")
        given = given["id"]
    return check_id(kind, given)


def _override(given: str | Mapping[str, object], name: str) -> dict[str, object] | None:
    return {**given, "id": name} if isinstance(given, Mapping) else None


def _check_title(title: str | None) -> str | None:
    if title is not None and not isinstance(title, str):
        raise TypeError(f"title must be a str, not {type(title).__name__}.")
    if title and len(title) > 255:
        raise ValueError(f"The title has {len(title):,} characters. The service takes 255.")
    return title


def _check_room(tags: dict[str, str], ours: list[str]) -> dict[str, str]:
    for name in tags:
        if name.startswith(OURS):
            raise ValueError(f"The tag {name!r} is the library's, as are all that begin {OURS!r}.")
    if len(tags) + len(ours) > MAX_TAGS:
        raise ValueError(
            f"{len(tags)} tags are too many. The service takes {MAX_TAGS}, and the library needs "
            f"{len(ours)} of those to find the session again."
        )
    return tags


def _check_vault_ids(given: Iterable[str] | None) -> list[str] | None:
    names = [given] if isinstance(given, str) else given or ()
    return list(dict.fromkeys(check_id("vault", name) for name in names)) or None


def _check_resources(given: Iterable[Resource] | None) -> list[dict[str, Any]] | None:
    if isinstance(given, Mapping | UploadedFile | str):
        raise TypeError(f"resources must be a list, not one {type(given).__name__}.")
    resources = [_check_resource(resource) for resource in given or ()]
    for kind, most in _MOST.items():
        if (count := sum(resource["type"] == kind for resource in resources)) > most:
            raise ValueError(f"resources has {count} of type {kind!r}. The service takes {most}.")
    paths: set[str] = set()
    for path in (r["mount_path"] for r in resources if r["type"] == "file" and "mount_path" in r):
        if path in paths:
            raise ValueError(f"Two files would be at {path!r}. Give one another mount_path.")
        paths.add(path)
    return resources or None


def _check_resource(given: Resource) -> dict[str, Any]:
    if isinstance(given, UploadedFile):
        given = {"type": "file", "file_id": given.id, "mount_path": given.filename or None}
    if not isinstance(given, Mapping) or not isinstance(given.get("type"), str):
        raise TypeError("A resource is what upload_file() returned, or a dict with a 'type'.")
    resource: dict[str, Any] = {name: value for name, value in given.items() if value is not None}
    if resource["type"] == "file":
        resource["file_id"] = check_id("file", resource.get("file_id", ""))
        if "mount_path" in resource:
            resource["mount_path"] = check_mount_path(resource["mount_path"])
    return resource
