"""The live checks of what the turn's rule assumes about time, threads and counts.

Every time here is the server's: a stamp, or the `Date` of a reply.
"""

import time
from datetime import UTC, datetime
from email.utils import parsedate_to_datetime
from typing import NamedTuple

import httpx

from ark_tasks import ArkTasks, ModelRequestEnd, SessionIdle, SessionUsage
from ark_tasks._events.stamps import OVERLAP
from ark_tasks._turns.account import GRACE
from tests.live.sessions import scratch_session

PROMPT = "Run `sleep {}` with bash as a background task. Do not wait for it or check on it."


class Sample(NamedTuple):
    date: float
    """That of the later of its two replies."""
    status: str
    is_listed: bool


def stamp(event):
    return event.processed_at.timestamp()


def of_type(events, *types):
    return [event for event in events if event.type in types]


def a_task_from_outside(client, template):
    """Samples the status and the task list all through a turn, and then reads its history."""
    dates, samples = [], []

    def note_date(response):
        if date := response.headers.get("Date"):
            dates.append(parsedate_to_datetime(date).timestamp())

    with (
        scratch_session(client, template) as scratch,
        httpx.Client(event_hooks={"response": [note_date]}) as http,
        ArkTasks(http_client=http) as watcher,
    ):
        session = watcher.session(scratch.id)
        message = session.send_message(PROMPT.format(20))
        yield "Replies have a Date header", bool(dates)
        if not dates:
            return
        sent, events, end = dates[-1], [], time.monotonic() + 300
        while time.monotonic() < end and not is_over(session, events):
            status, is_listed = session.info().status, bool(list(session.list_tasks()))
            samples.append(Sample(dates[-1], status, is_listed))
            events = [event for event in session.list_events() if event.processed_at]
            time.sleep(0.2)
        yield "The agent rests after its task has ended", is_over(session, events)
        if not is_over(session, events):
            return
        echo = next(event for event in events if event.id == message.id)
        yield f"Date is within {OVERLAP:g} s of the stamps", abs(stamp(echo) - sent) < OVERLAP
        yield from timing(events, list(session.list_tasks()), samples)
        yield from counts(events, session.id, echo)
        yield from filters(watcher, session.id, events)


def is_over(session, events):
    if not (events and isinstance(events[-1], SessionIdle)):
        return False
    tasks = list(session.list_tasks())
    ended = [task.finished_at and task.finished_at.timestamp() for task in tasks]
    return bool(tasks) and all(end and end < stamp(events[-1]) for end in ended)


def timing(events, tasks, samples):
    calls, results = of_type(events, "agent.tool_use"), of_type(events, "agent.tool_result")
    starts = of_type(events, "span.model_request_start")
    ends = of_type(events, "span.model_request_end")
    yield "A tool call starts at most one task", len(tasks) <= len(calls)
    yield "Model requests have spans", f"{bool(starts)}"
    created, finished = tasks[-1].created_at.timestamp(), tasks[-1].finished_at.timestamp()
    half = min((stamp(b) - stamp(a) for a, b in zip(starts, ends, strict=False)), default=1) / 2
    yield (
        "A task's stamp is its call's, to within half a model request",
        bool(results) and stamp(calls[0]) - half <= created <= stamp(results[-1]) + half,
    )
    work = [stamp(event) for event in events if event.type.startswith(("agent.", "span."))]
    woke = next((at for at in work if at > finished - half), float("inf"))
    listed = next((sample.date for sample in samples if sample.is_listed), float("inf"))
    for what, since, until in [
        ("A new task is listed", created, listed),
        ("An ended task wakes the agent", finished, woke),
    ]:
        yield f"{what} within {GRACE:g} s", until - since <= GRACE
        yield f"{what} after", f"at most {max(until - since, 0):.1f} s"
        # A Date is cut to whole seconds, so samples near either end could fall on both sides.
        seen = {sample.status for sample in samples if since + 1 < sample.date < until - 1}
        yield "The status is running meanwhile", seen == {"running"} if seen else "too quick to see"


def counts(events, session_id, echo):
    main = (None, "", session_id.replace("sesn-", "sthr-", 1), echo.session_thread_id)
    yield "The main thread's id can be told", all(e.session_thread_id in main for e in events)
    ends = [event for event in events if isinstance(event, ModelRequestEnd)]
    starts = of_type(events, "span.model_request_start")
    yield "Each model request has both ends", len(starts) == len(ends)
    totals = [event.usage.output_tokens for event in events if isinstance(event, SessionUsage)]
    spent = sum(end.model_usage.output_tokens for end in ends)
    yield "session.usage is the sum of the spans", totals[-1] == spent if totals else "not sent"


def filters(client, session_id, events):
    """Asked directly, so that nothing that the client does can hide a filter that is ignored."""
    outputs = [event for event in events if not event.type.startswith(("user.", "system."))]
    middle = (stamp(outputs[0]) + stamp(outputs[-1])) / 2
    early = {event.id for event in outputs if stamp(event) < middle - OVERLAP}
    late = {event.id for event in outputs if stamp(event) > middle + OVERLAP}
    for bound, kept, dropped in [("gte", late, early), ("lt", early, late)]:
        moment = datetime.fromtimestamp(middle, UTC).isoformat()
        params = {f"created_at[{bound}]": moment, "limit": 200}
        page = client.request("GET", f"/sessions/{session_id}/events", params=params)["data"] or []
        found = {event["id"] for event in page}
        yield f"History obeys created_at[{bound}]", kept <= found and not dropped & found


CHECKS = (a_task_from_outside,)
