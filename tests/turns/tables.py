"""A short notation for a turn's facts, so that its rule can be tested as a table.

Events are words with a time, such as "0 running echo | 1 answer idle". After a word, `~` means that
only history showed it, and `+` that both the stream and history did. `@` gives it another stamp, or
`none`. `gap` marks a disconnect. Our clock and the server's agree, but for a quarter of a second
that keeps stamps from being whole.
"""

import math
from datetime import UTC, datetime

from ark_tasks import SessionStatus, Task
from ark_tasks._api.server_time import ServerClock
from ark_tasks._events.batch import Coverage
from ark_tasks._events.transcript import Entry, Moment
from ark_tasks._turns.facts import Done, Facts, GoOn, Listen, Status, TaskList
from ark_tasks._turns.rule import next_step
from ark_tasks._turns.window import Window
from ark_tasks.models.event_parsing import event_adapter
from ark_tasks.models.events import Usage

EPOCH = 1_800_000_000.25
CHILD = {"session_thread_id": "sthr-child"}


def moment(seconds):
    return datetime.fromtimestamp(EPOCH + seconds, UTC)


def task(created, ended=None):
    """An `ended` of "undated" gives a finished task with no `finished_at`."""
    fields = {"task_id": f"task-{created}", "tool": {"name": "bash"}, "created_at": moment(created)}
    if ended is None:
        return Task(state="running", **fields)
    if ended == "undated":
        return Task(state="succeeded", **fields)
    return Task(state="succeeded", finished_at=moment(ended), **fields)


class Script:
    """Expands each word into the events that the service would send."""

    def __init__(self, *, spans=True, usage=True):
        self.spans, self.usage = spans, usage
        self.tokens = self.calls = 0
        self.open = []

    def request(self, *outputs):
        self.tokens += 20
        end = {"type": "span.model_request_end", "model_usage": {"output_tokens": 20}}
        inside = [{"type": "agent.thinking"}, *outputs]
        return [{"type": "span.model_request_start"}, *inside, end] if self.spans else inside

    def call(self, kind, **fields):
        self.calls += 1
        self.open.append(f"call-{self.calls}")
        return self.request({"type": kind, "id": self.open[-1], **fields})

    def idle(self, reason):
        stop = {"stop_reason": {"type": reason, "event_ids": list(self.open)}} if reason else {}
        usage = [{"type": "session.usage", "usage": {"output_tokens": self.tokens}}] * self.usage
        thread = {"type": "session.thread_status_idle", **stop}
        return [thread, *usage, {"type": "session.status_idle", **stop}]

    def expand(self, word):
        match word:
            case "running":
                return [{"type": "session.status_running"}]
            case "echo":
                return [{"type": "user.message", "id": "ours"}]
            case "message" | "interrupt":
                return [{"type": f"user.{word}"}]
            case "answer":
                return self.request({"type": "agent.message"})
            case "two_remarks":
                return self.request({"type": "agent.message"}, {"type": "agent.message"})
            case "no_output":
                return self.request()
            case "hidden_request":
                return self.request()[:0]
            case "no_start" | "no_end":
                return self.expand("answer")[slice(1, None) if word == "no_start" else slice(-1)]
            case "error":
                end = {"type": "span.model_request_end", "is_error": True}
                return [{"type": "span.model_request_start"}, end]
            case "remark_and_tool":
                call = self.expand("tool")
                return [*call[: 1 + self.spans], {"type": "agent.message"}, *call[1 + self.spans :]]
            case "bare_answer":
                return [{"type": "agent.message"}]
            case "no_call":
                return [e for e in self.expand("remark_and_tool") if "tool_use" not in e["type"]]
            case "child_custom":
                self.open.append("call-child")
                return [{"type": "agent.custom_tool_use", "id": "call-child", **CHILD}]
            case "child_report":
                return [{"type": "agent.thread_message_received"}]
            case "child_echo":
                return [{"type": "user.message", "id": "ours", **CHILD}]
            case "confirmed":
                return [{"type": "user.tool_confirmation", "tool_use_id": self.open[-1]}]
            case "bare_call":
                return self.call("agent.custom_tool_use")[-1 - self.spans :][:1]
            case "no_thinking":
                return [e for e in self.expand("answer") if e["type"] != "agent.thinking"]
            case "thinking":
                return [{"type": "agent.thinking"}]
            case "session_idle":
                return self.idle("end_turn")[1:]
            case "tool":
                return [*self.call("agent.tool_use"), *self.expand("result")]
            case "worker" | "ask":
                permission = "ask" if word == "ask" else "allow"
                return self.call("agent.tool_use", evaluated_permission=permission)
            case "custom":
                return self.call("agent.custom_tool_use")
            case "hidden_custom":
                return self.call("agent.custom_tool_use")[:0]
            case "result":
                return [{"type": "agent.tool_result", "tool_use_id": self.open.pop()}]
            case "hidden_result":
                return self.expand("result")[:0]
            case "custom_result":
                return [{"type": "user.custom_tool_result", "custom_tool_use_id": self.open.pop()}]
            case "idle" | "blocked" | "failed" | "odd" | "mute":
                reasons = {"idle": "end_turn", "blocked": "requires_action", "odd": "other"}
                return self.idle((reasons | {"failed": "retries_exhausted"}).get(word))
            case "thread_idle":
                return self.idle("end_turn")[:1]
            case "child":
                self.tokens += 100
                return [{"type": "session.thread_created", **CHILD}]
            case "child_idle":
                return [{"type": "session.thread_status_idle", **CHILD}]
            case "child_interrupt":
                return [{"type": "user.interrupt", **CHILD}]
            case "terminated":
                return [{"type": "session.status_terminated"}]
        raise ValueError(word)


def entries_of(text, script, seen_from):
    order, after_gap = 0, False
    for part in filter(str.strip, text.split("|")):
        at, *words = part.split()
        for word in words:
            if word == "gap":
                after_gap = True
                continue
            name, _, skew = word.rstrip("~+").partition("@")
            for fields in script.expand(name):
                order += 1
                stamp = None if skew == "none" else moment(float(skew or at))
                event = event_adapter().validate_python(
                    {"id": f"e{order}", "processed_at": stamp} | fields
                )
                pushed = not word.endswith("~")
                seen = Moment(float(at) if pushed else max(float(at), seen_from), order)
                yield Entry(event, seen, after_gap, pushed, stored=word.endswith(("~", "+")))


def facts_of(
    events,
    *,
    tasks=None,
    status=None,
    audited=-math.inf,
    heard=-math.inf,
    gap=-math.inf,
    floor=-math.inf,
    tokens=None,
    spans=True,
    usage=True,
    all_listed=True,
    withheld=False,
    began=0,
    **more,
):
    """`tasks` is (when read, tasks...), and `status` is (when read, value, since when).

    Of a status and a listing at one time, the status is the earlier.
    """
    clock = ServerClock()
    clock.note_date(EPOCH + 0.001, 0)
    window = Window("sesn-1", "ours", totals=Usage() if more.get("has_earlier") else None)
    entries = list(entries_of(events, Script(spans=spans, usage=usage), began))
    for entry in entries:
        window.add(entry)
    facts = Facts(window, clock, began, **more)
    facts.coverage = Coverage(gap, heard, audited, floor, lag=60)
    facts.last_event_at = max([entry.seen.time for entry in entries], default=-math.inf)
    if status is not None:
        read, value, since = (*status, status[0])[:3]
        facts.status = Status(SessionStatus(value), Moment(read, 10**6), tokens, since)
    if tasks is not None:
        listed_at = Moment(tasks[0], 10**6 + 1)
        facts.tasks = TaskList(list(tasks[1:]), listed_at, all_listed, tasks[0], withheld)
    return facts


def decide(facts, now):
    """The next step in a few words, after as many runs as the rule passes over."""
    while (step := next_step(facts, now)) == GoOn():
        facts.passed += 1
    words = [f"pass {facts.passed}," if facts.passed else ""]
    if isinstance(step, Listen):
        words += [f"{step.waiting_for} until {round(step.until, 2):g}"]
    elif isinstance(step, Done):
        words += [step.outcome.value, *(task.task_id for task in step.tasks), *step.pending]
        words += ["shared" * step.shared, step.usage_rise and f"+{step.usage_rise.output_tokens}"]
    else:
        words += [type(step).__name__, *(call.id for call in getattr(step, "calls", ()))]
    return " ".join(filter(None, words))
