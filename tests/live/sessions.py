"""The live checks of sessions and files. They copy the given session's agent and environment.

Whatever they create, they delete again.
"""

import contextlib
import io
import json
import os
import time

from ark_tasks import APIError, MountError, NotFoundError

TAG = "live-check"


@contextlib.contextmanager
def scratch_session(client, template, *, tools=None, **options):
    info = template.info()
    agent = info.agent["id"] if isinstance(info.agent, dict) else info.agent
    if tools is not None:
        agent = {"type": "agent_with_overrides", "id": agent, "tools": tools}
    session = client.create_session(agent, info.environment_id, title="Live check", **options)
    try:
        yield session
    finally:
        session.delete(force=True, timeout=300)


def refusal(call):
    try:
        call()
    except APIError as error:
        return f"HTTP {error.status_code} {error.code}"
    return None


def listing_sessions(client, template):
    value = os.urandom(8).hex()

    def listed():
        return [info.id for info in client.list_sessions(tags={TAG: value})]

    with scratch_session(client, template, tags={TAG: value}) as session:
        created = time.monotonic()
        yield "A session's record has its tags", session.info().tags.get(TAG) == value
        while not (found := listed()) and time.monotonic() < created + 60:
            time.sleep(0.5)
        yield "A new session is listed with its tags within 60 s", found == [session.id]
        yield "It was listed after", f"at most {time.monotonic() - created:.1f} s"
        yield "A listed session stays listed", all(listed() == [session.id] for _ in range(10))
        array = json.dumps([{"key": TAG, "value": value}])
        for syntax, params in [("tags[KEY]", {f"tags[{TAG}]": value}), ("JSON", {"tags": array})]:
            try:
                page = client.request("GET", "/sessions", params=params)["data"] or []
                effect = "obeyed" if [item["id"] for item in page] == [session.id] else "ignored"
            except APIError as error:
                effect = f"refused with {error.code}"
            yield f"The {syntax} tag filter is", effect


def a_key(client, template):
    key = os.urandom(16).hex()
    with scratch_session(client, template, key=key, tags={TAG: ""}) as first:
        tags = first.info().tags
        yield "A change of tags shows at once", {TAG, "ark-tasks.chosen"} <= tags.keys()
        with scratch_session(client, template, key=key) as second:
            yield "A key gives the same session again", second.id == first.id
    with scratch_session(client, template, key=key) as third:
        yield "A deleted session's key gives a new one", third.id != first.id


def files(client, template):
    content, name = os.urandom(32).hex().encode(), "检查 1.txt"
    upload = client.upload_file(io.BytesIO(content), name=name, timeout=300)
    try:
        yield "An upload keeps its name and size", (upload.filename, upload.bytes) == (name, 64)
        yield "A description sent after the file is kept", "sha256:" in (upload.description or "")
        newest = client.request("GET", "/files", params={"purpose": "agent"})["data"] or []
        yield "An upload is listed at once", upload.id in [file["id"] for file in newest]
        with scratch_session(client, template) as session:
            yield from mounting(client, session, upload, content)
    finally:
        client.request("DELETE", f"/files/{upload.id}")


def mounting(client, session, upload, content):
    mount = session.add_file(upload, mount_path="a/b.txt", timeout=300)
    path = f"/sessions/{session.id}/resources"
    yield "A mount is below the uploads folder", mount.mount_path == "/mnt/session/uploads/a/b.txt"
    listed = [item["mount_path"] for item in client.request("GET", path)["data"] or []]
    yield "A mount is listed at once, by its full path", listed == [mount.mount_path]
    yield "A mount has a file id of its own", f"{mount.file_id != upload.id}"
    try:
        again = session.add_file(io.BytesIO(content), mount_path="a/b.txt", timeout=300).file_id
    except MountError:
        again = None
    yield "A mounted file can be read, and so recognised", again == mount.file_id
    body = {"type": "file", "file_id": upload.id, "mount_path": "a/b.txt"}
    repeat = refusal(lambda: client.request("POST", path, json=body)) or ""
    yield "The same mount twice is refused", repeat.startswith(("HTTP 400", "HTTP 409"))


def removing(client, template):
    with scratch_session(client, template) as session:
        session.send_message("Run `sleep 120` with bash as a background task.")
        time.sleep(1)
        try:
            info = session.archive(force=True, timeout=300)
        except NotFoundError as error:  # Only the BytePlus pages describe archiving.
            yield "Archiving is", f"not offered: {error}"
        else:
            yield "An interrupt and cancels let a session be archived", info.ended
            yield "Archiving again is harmless", refusal(session.archive) is None
        session.delete(force=True, timeout=300)
        gone = ("HTTP 404 InvalidSession.NotFound", "HTTP 404 ResourceNotFound")
        again = refusal(lambda: client.request("DELETE", f"/sessions/{session.id}"))
        yield "A deleted session is a 404 with a known code", refusal(session.info) in gone
        yield "Deleting again is that 404, or succeeds", again in (*gone, None)


CHECKS = (listing_sessions, a_key, files, removing)
