"""Finds what a session delivered, and a fresh link to each thing."""

from operator import attrgetter
from pathlib import Path

from .._api.arguments import check_id, segment
from .._api.paging import Walk, check_envelope
from .._api.requester import parse
from .._api.session import SessionRef
from .._io.clock import NEVER
from ..errors import DownloadError
from ..models.base import Model, Page
from ..models.policies import check_count, check_seconds
from ..models.sessions import OutputFile
from ..models.tasks import Task
from .downloads import Download
from .reading import get_task, id_of

_REGISTRATION_POLL = 2.0
"""As in the vendor's example."""


class _FileList(Model):
    data: list[OutputFile] | None = None
    has_more: bool = False
    last_id: str | None = None


async def list_outputs(session: SessionRef, wait: float, at_least: int) -> list[OutputFile]:
    port = session.port
    until = port.now() + check_seconds("wait", wait, zero=True)
    check_count("at_least", at_least)

    async def fetch(after: str | None) -> Page[OutputFile, str]:
        params = {"scope_id": session.id, "purpose": "agent", "after": after}
        reply = await session.requester.call("GET", "/files", params=params)
        page = parse(_FileList.model_validate_json, reply, "GET /files")
        if "has_more" not in page.model_fields_set:
            check_envelope(page, "data", "GET /files")
        files = page.data or []
        last = page.last_id or (files[-1].id if files else None)
        return Page(files, last if page.has_more else None)

    while True:
        files = [
            file
            for file in await Walk(fetch, identify=attrgetter("id")).rest()
            if file.status == "active" and not (file.description or file.filename).endswith("/")
        ]
        if len(files) >= at_least or port.now() >= until:
            return files
        await port.sleep_until(min(port.now() + _REGISTRATION_POLL, until), NEVER)
        await session.requester.pacer.admit(NEVER)


async def download_video(session: SessionRef, given: Task | str, download: Download) -> Path:
    task_id = id_of(given)
    download.choose_name(f"{task_id}.mp4")
    task = await get_task(session, task_id)
    if task.result is not None and (link := task.result.meta_info.video_url):
        return await download.save(link, f"the video of task {task_id}")
    if not task.done:
        why = f"it is still {task.state.value!r}. Wait for it first"
    elif not task.succeeded:
        why = f"it ended as {task.state.value!r}"
    else:
        why = f"the service gave no link for this {task.tool.name!r} task. Try list_outputs()"
    raise DownloadError(f"Task {task_id} has no video to download: {why}.")


async def download_output(session: SessionRef, given: OutputFile | str, download: Download) -> Path:
    file_id = check_id("file", given.id if isinstance(given, OutputFile) else given)
    path = f"/files/{segment(file_id)}"
    lifetime = {"X-Ark-PreSignedURL-ExpiresAfter": "86400"}
    reply = await session.requester.call("GET", path, headers=lifetime)
    file = parse(OutputFile.model_validate_json, reply, f"GET {path}")
    download.choose_name(file.filename or file_id)
    if not file.download_url:
        raise DownloadError(
            f"File {file_id} has no download link. Its status is {file.status!r}; default storage "
            "is cleared when a session is archived or deleted."
        )
    return await download.save(file.download_url, f"file {file_id}", size=file.bytes)
