"""The message that tells an agent how a job ended: a fixed header and one line of JSON."""

import dataclasses
import json
import re
import reprlib
from dataclasses import replace
from typing import Any

from pydantic import BaseModel

from .. import Task
from ._job import Job, JobStatus

HEADER = "[background job finished]"
_DEEPEST = 100
# JSON leaves these as they are, yet some readers break lines at them, or cannot encode them.
_UNSAFE = re.compile("[\x7f-\x9f\u2028\u2029\ud800-\udfff]|" + re.escape(HEADER))


def ended(job: Job, status: JobStatus, limit: int, *, result: object = None) -> Job:
    """The job with its outcome and its message. This never raises."""
    fields = {"id": job.id, "name": job.name, "status": status}
    shown = _about(result) if job.task_id and isinstance(result, Task) else result
    text, whole = _as_json(shown, limit)
    message = _render(fields | {"result": json.loads(text, parse_constant=str)}) if whole else None
    if message is None or len(message) > limit:
        message = _cut(fields, "result", shown if type(shown) is str else text, limit)
    return replace(job, status=status, result=result, message=message)


def ended_badly(job: Job, status: JobStatus, limit: int, kind: str, cause: object) -> Job:
    try:
        text = str(cause)
    except Exception:
        text = "(the error cannot be shown)"
    fields = {"id": job.id, "name": job.name, "status": status, "error_type": kind[:100]}
    message = _render(fields | {"error": text[:limit]})
    if len(message) > limit:
        message = _cut(fields, "error", text, limit)
    return replace(job, status=status, error=f"{kind}: {text[:limit]}", message=message)


def payload(job: Job) -> dict[str, Any]:
    """The message's JSON, or its like for a job that is pending."""
    if not job.message:
        return {"id": job.id, "name": job.name, "status": job.status}
    fields: dict[str, Any] = json.loads(job.message.partition("\n")[2])
    return fields


def _about(task: Task) -> dict[str, object]:
    """What a model needs of a task. The signed video link stays out of its context."""
    meta = task.result.meta_info if task.result else None
    facts = {
        "task_id": task.task_id,
        "tool": task.tool.name,
        "state": task.state,
        "exit_code": meta and meta.exit_code,
        "output_path": meta and meta.output_path,
        "error_code": task.error_code,
        "error_message": task.error_message,
        "text": task.result and task.result.text,
    }
    return {name: value for name, value in facts.items() if value not in (None, "")}


def _plain(value: object) -> object:
    if isinstance(value, BaseModel):
        return value.model_dump(mode="json")
    if dataclasses.is_dataclass(value) and not isinstance(value, type):
        return {field.name: getattr(value, field.name) for field in dataclasses.fields(value)}
    return list(value) if isinstance(value, set | frozenset) else str(value)


def _as_json(value: object, limit: int) -> tuple[str, bool]:
    """The JSON, and whether that is all of it. Encoding stops at the limit."""
    pieces, size = [], 0
    try:
        encoder = json.JSONEncoder(ensure_ascii=False, default=_plain)
        for piece in encoder.iterencode(value):
            pieces.append(piece)
            if (size := size + len(piece)) > limit:
                return "".join(pieces), False
        text = "".join(pieces)
        if _depth(json.loads(text)) > _DEEPEST:  # It might fail to parse further down a stack.
            text = json.dumps(text, ensure_ascii=False)
        return text, True
    except Exception:
        short = reprlib.Repr()
        short.maxstring = short.maxother = limit
        short.maxlist = short.maxtuple = short.maxdict = short.maxset = 50
        short.maxlevel = 3
        try:
            return json.dumps(short.repr(value), ensure_ascii=False), True
        except Exception:
            return '"(the result cannot be shown)"', True


def _depth(value: object) -> int:
    inner = value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    return 1 + max(map(_depth, inner), default=0)


def _render(fields: dict[str, Any]) -> str:
    line = json.dumps(fields, ensure_ascii=False)
    return f"{HEADER}\n" + _UNSAFE.sub(lambda m: f"\\u{ord(m[0][0]):04x}{m[0][1:]}", line)


def _cut(fields: dict[str, Any], key: str, text: str, limit: int) -> str:
    note = {"truncated": f"The {key} was cut to fit {limit} characters."}
    keep = limit
    while len(message := _render(fields | note | {key: text[:keep]})) > limit and keep:
        keep = max(min(keep, len(text)) - max((len(message) - limit) // 6, 1), 0)
    return message
