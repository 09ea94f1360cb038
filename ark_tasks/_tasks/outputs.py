"""Finds what a session delivered, and saves it."""

import contextlib
import filecmp
import mimetypes
import os
from collections.abc import Callable
from operator import attrgetter
from pathlib import Path, PurePath

from .._api.arguments import check_id, segment
from .._api.failures import explain
from .._api.paging import Walk, read_envelope
from .._api.requester import parse
from .._api.retry import granted_delay, is_transient
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline, Expired
from ..errors import ArkTasksError, DownloadError, NotFoundError
from ..models.base import Model, Page
from ..models.policies import check_count, check_seconds
from ..models.sessions import OutputFile
from ..models.tasks import Task
from .downloads import Download, below
from .layout import lay_out, place_of
from .links import StoredFile
from .local_files import PartialFile, already_there, remove_abandoned, safe_name
from .reading import get_task, id_of
from .transfer import Transfer

_REGISTRATION_POLL = 2.0
"""As in the vendor's example."""


class _FileList(Model):
    data: list[OutputFile] | None = None
    has_more: bool = False
    last_id: str | None = None


async def list_outputs(session: SessionRef, wait: float, at_least: int) -> list[OutputFile]:
    check_count("at_least", at_least)
    return _active(await _list_until(session, wait, lambda files: len(_active(files)) >= at_least))


async def download_video(session: SessionRef, given: Task | str, download: Download) -> Path:
    task_id = id_of(given)
    download.choose_place(PurePath(safe_name(f"{task_id}.mp4")))
    with session.span("download", task=task_id) as span:
        return span.note_saved(await download.save(_stored_video(await get_task(session, task_id))))


async def download_output(session: SessionRef, given: OutputFile | str, download: Download) -> Path:
    with session.span("download", file=_file_id(given)) as span:
        file = await _with_link(session, given)
        download.choose_place(place_of(file))
        return span.note_saved(await download.save(_stored_output(file)))


async def download_outputs(
    session: SessionRef, folder: str | os.PathLike[str], wait: float, overwrite: bool
) -> list[Path]:
    """Save every delivered file below `folder`. A fault of one file does not stop the others."""
    root = Path(folder).expanduser()
    if os.path.lexists(root) and not root.is_dir():
        raise NotADirectoryError(f"{root} is not a folder, so the outputs cannot be saved in it.")
    files = await _list_settled(session, wait)
    places = lay_out(files)
    for parent in {(root / place).parent for place in places.values()}:
        remove_abandoned(parent)
    saved: dict[str, Path] = {}
    faults: list[Exception] = []
    # Missing files go first, so that each rerun over a bad link gets further.
    for file in sorted(files, key=lambda file: os.path.lexists(root / places[file.id])):
        try:
            with session.span("download", file=file.id) as span:
                target = below(root, places[file.id])
                saved[file.id] = span.note_saved(await _save(session, file, target, overwrite))
        except (DownloadError, NotFoundError, FileExistsError) as error:
            faults.append(error)
        except ArkTasksError as error:
            faults.insert(0, error)
            break
    if not faults:
        return [saved[file.id] for file in files]
    unsaved = [str(places[file.id]) for file in files if file.id not in saved]
    shown = ", ".join(unsaved[:5]) + (", ..." if len(unsaved) > 5 else "")
    summary = f"{len(saved)} of {len(files)} outputs were saved in {root}. Not saved: {shown}."
    raise explain(faults[0], summary)


async def _save(session: SessionRef, file: OutputFile, target: Path, overwrite: bool) -> Path:
    """A file that is there counts as saved if it has the stored bytes, as after an earlier run."""
    keep = not overwrite and os.path.lexists(target)
    if keep and not (target.is_file() and _size(file) in (None, target.stat().st_size)):
        raise already_there(target)
    stored = _stored_output(await _with_link(session, file))
    with contextlib.closing(PartialFile(target.parent)) as partial:
        await Transfer(session.requester, stored, partial.file, None).run()

        def publish() -> None:
            if not (keep and filecmp.cmp(partial.path, target, shallow=False)):
                partial.publish(target, overwrite=overwrite)

        await session.port.offload(publish)
    return target


async def _list_settled(session: SessionRef, wait: float) -> list[OutputFile]:
    """Files are registered one by one, so the first to be listed need not be the last."""
    before: set[str] = set()

    def is_settled(files: list[OutputFile]) -> bool:
        nonlocal before
        earlier, before = before, {file.id for file in _active(files)}
        return bool(files) and len(before) == len(files) and before == earlier

    return await _list_until(session, wait, is_settled)


async def _list_until(
    session: SessionRef, wait: float, enough: Callable[[list[OutputFile]], bool]
) -> list[OutputFile]:
    """List once as any call would, and then poll for no longer than `wait`."""
    waiting = Deadline(session.port.now(), check_seconds("wait", wait, zero=True))
    with session.span("wait_for_outputs") if wait else contextlib.nullcontext():
        return await _poll_until(session, waiting, enough)


async def _poll_until(
    session: SessionRef, waiting: Deadline, enough: Callable[[list[OutputFile]], bool]
) -> list[OutputFile]:
    port = session.port
    last_reply = Deadline(waiting.at, _REGISTRATION_POLL)  # The last listing starts at the end.
    files, fault = await _list(session, NEVER), None
    with contextlib.suppress(Expired):
        while fault or not enough(files):
            due = port.check(waiting) + max(_REGISTRATION_POLL, granted_delay(fault))
            await session.requester.pacer.admit(waiting)
            await port.sleep_until(min(due, waiting.at), waiting if fault else NEVER)
            try:
                files, fault = await _list(session, last_reply, once=True), None
            except ArkTasksError as error:
                if not is_transient(error):
                    raise
                fault = error
    if fault:  # An older listing would claim that nothing has come since.
        raise fault
    return files


async def _list(session: SessionRef, deadline: Deadline, *, once: bool = False) -> list[OutputFile]:
    async def fetch(after: str | None) -> Page[OutputFile, str]:
        params = {"scope_id": session.id, "purpose": "agent", "after": after}
        page = await read_envelope(
            session.requester, _FileList, "data", "/files", params, deadline, once=once
        )
        files = page.data or []
        last = page.last_id or (files[-1].id if files else None)
        return Page(files, last if page.has_more else None)

    return [
        file
        for file in await Walk(fetch, identify=attrgetter("id")).rest()
        if file.status in ("active", "processing")
        and not (file.description or file.filename).endswith("/")
    ]


def _active(files: list[OutputFile]) -> list[OutputFile]:
    return [file for file in files if file.status == "active"]


def _size(file: OutputFile) -> int | None:
    """The service promises a size only for an active file."""
    return file.bytes if file.status == "active" else None


def _file_id(given: OutputFile | str) -> str:
    return check_id("file", given.id if isinstance(given, OutputFile) else given)


async def _with_link(session: SessionRef, given: OutputFile | str) -> OutputFile:
    """The file's record as it is now. What that leaves out is kept from the listing."""
    file_id = _file_id(given)
    path = f"/files/{segment(file_id)}"
    lifetime = {"X-Ark-PreSignedURL-ExpiresAfter": "86400"}
    reply = await session.requester.call("GET", path, headers=lifetime)
    file = parse(OutputFile.model_validate_json, reply, f"GET {path}")
    if isinstance(given, str):
        # An id may come from a browser, and the service gives any file of the account.
        scope = (file.model_extra or {}).get("scope")
        owner = scope.get("id") if isinstance(scope, dict) else None
        if owner != session.id and (
            owner or file_id not in [f.id for f in await _list(session, NEVER)]
        ):
            raise DownloadError(f"File {file_id} is not among the outputs of session {session.id}.")
        return file
    listed = {"bytes": _size(given), "description": given.description}
    return file.model_copy(update={k: v for k, v in listed.items() if getattr(file, k) is None})


def _stored_output(file: OutputFile) -> StoredFile:
    if not file.download_url:
        why = (
            "The service is still processing it, so try again soon"
            if file.status == "processing"
            else f"Its status is {file.status!r}; default storage is cleared when a session is "
            "archived or deleted"
        )
        raise DownloadError(f"File {file.id} has no download link. {why}.")
    if_expired = (
        "A link lasts 24 hours or 100 downloads, and listing the file again gives the same one. "
        "Ask the agent to copy the file to a new name in /mnt/session/outputs/."
    )
    media_type = file.mime_type or mimetypes.guess_type(file.filename)[0] or ""
    return StoredFile(f"file {file.id}", file.download_url, if_expired, _size(file), media_type)


def _stored_video(task: Task) -> StoredFile:
    if task.result is not None and task.result.meta_info.video_url:
        return StoredFile(
            f"the video of task {task.task_id}",
            task.result.meta_info.video_url,
            "The link was read from the task just now, so trying again will not help. Ask the "
            "agent to copy the video to /mnt/session/outputs/, and use download_outputs().",
            media_type="video/mp4",
        )
    if not task.done:
        why = f"it is still {task.state.value!r}. Wait for it first"
    elif not task.succeeded:
        why = f"it ended as {task.state.value!r}"
    else:
        why = f"the service gave no link for this {task.tool.name!r} task. Try list_outputs()"
    raise DownloadError(f"Task {task.task_id} has no video to download: {why}.")
