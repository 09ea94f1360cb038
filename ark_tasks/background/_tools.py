"""`list`, `get` and `cancel`, described for a model."""

from collections.abc import Awaitable, Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from .. import ArkTasksError
from ._job import Job
from ._messages import payload

if TYPE_CHECKING:
    from ._jobs import BackgroundJobs

_ABOUT = (
    " A job id means that the work is under way and will report back by itself in a later message,"
    " so do other things meanwhile, or end your reply. Do not poll, and do not start it again."
)


@dataclass(frozen=True)
class JobTool:
    """A tool to register with any agent framework."""

    name: str
    description: str
    parameters: dict[str, object]
    """A JSON Schema."""
    function: Callable[..., Awaitable[dict[str, object]]]
    """Takes the parameters by keyword. A mistake of the model's is returned, not raised."""


def tools_for(jobs: "BackgroundJobs", note_read: Callable[[Job], None]) -> list[JobTool]:
    async def list_jobs() -> dict[str, object]:
        return {"jobs": [{"id": j.id, "name": j.name, "status": j.status} for j in jobs.list()]}

    async def get_job(job_id: str) -> dict[str, object]:
        try:
            job = jobs.get(job_id)
        except ArkTasksError as error:
            return {"error": str(error)}
        note_read(job)
        return payload(job)

    async def cancel_job(job_id: str) -> dict[str, object]:
        try:
            job = await jobs.cancel(job_id)
        except ArkTasksError as error:
            return {"error": str(error)}
        note_read(job)
        still = {"note": "It has not stopped yet, and may not. Its ending will be reported."}
        return payload(job) | (still if job.status == "pending" else {})

    nothing: dict[str, object] = {"type": "object", "properties": {}}
    one_id = nothing | {"properties": {"job_id": {"type": "string"}}, "required": ["job_id"]}
    return [
        JobTool(function.__name__, text + _ABOUT, parameters, function)
        for function, text, parameters in (
            (list_jobs, "List the background jobs and their statuses.", nothing),
            (get_job, "Get a background job's status, and its result if it has ended.", one_id),
            (cancel_job, "Cancel a background job that is no longer needed.", one_id),
        )
    ]
