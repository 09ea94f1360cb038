"""One session of the fake: what a test sets up, and the faults that it can cause."""

import functools
from collections.abc import Callable, Sequence
from datetime import UTC, datetime
from typing import Concatenate, Literal, ParamSpec, TypeVar

from ._agent import Agent
from ._clock import VirtualClock
from ._history import History, Record, Timestamps
from ._steps import OnCancel, Script, StartTask, States, Step
from ._streams import Streams, frame
from ._tasks import FakeTask
from ._wire import Feed, Json, Refusal, text_blocks, text_of
from ._work import FakeWork

P = ParamSpec("P")
T = TypeVar("T")
_DRAINING = b": server draining, reconnect\n\n"


def _change(
    method: Callable[Concatenate["FakeSession", P], T],
) -> Callable[Concatenate["FakeSession", P], T]:
    """A test may call these from any thread while the fake is serving."""

    @functools.wraps(method)
    def locked(self: "FakeSession", /, *args: P.args, **kwargs: P.kwargs) -> T:
        with self._clock.lock:
            self._clock._note_change()
            return method(self, *args, **kwargs)

    return locked


class FakeSession:
    """A session in the fake. Make one with `FakeArk.add_session`, and set attributes at will."""

    history_lag: float = 0.0
    """Seconds by which history trails the stream."""
    ready_delay: float = 0.0
    """Seconds from a stream's headers until it is subscribed and says `: ready`."""
    send_ready: bool = True
    """Whether a stream says `: ready` at all."""
    timestamps: Timestamps = "distinct"
    """`"tied"` gives events of one instant the same stamp; `"seconds"` drops the fraction."""
    idle_while_tasks_run: bool = True
    """Whether an idle event is sent while a task is open. The real behaviour is not known."""
    publish_queued: bool = False
    """Whether a queued input is published twice, first without a stamp. Also not known."""
    filter_by_filing_time: bool = False
    """Whether history's time filters read the filing time and not the stamp. Also not known."""
    hold_messages: bool = False
    """Accept messages but leave them queued, for a test that emits each event itself."""
    queue_limit: int = 16
    """Queued messages beyond this get a 409."""
    backlog_limit: int = 10_000
    """Unread frames beyond this drop a subscriber as slow."""
    model_time: float = 0.1
    """Seconds that each step of the agent takes."""
    wake_up_time: float = 0.1
    """Seconds from a task's end to the agent's follow-up."""
    status_while_tasks_run: Literal["running", "idle"] = "running"
    """The status while only a task is open. The vendor's pages say both."""
    task_listing_lag: float = 0.0
    """Seconds until a task that the agent starts is listed. The status is `running` meanwhile."""
    notices_together: bool = False
    """Whether one follow-up covers all tasks that have ended by then, or each gets its own."""
    notices_first: bool = True
    """Whether a follow-up that is due goes before a queued message."""
    take_messages: Literal["between_steps", "after_turn"] = "between_steps"
    """When a busy agent takes up a queued message, or a follow-up that is due."""
    idle_between_turns: bool = True
    """Whether the agent goes idle for an instant when its next work is already waiting."""
    input_skew: float = 0.0
    """Seconds by which the stamps of inputs are ahead of those of other events."""
    send_spans: bool = True
    """Whether model requests have their `span.*` events."""
    send_usage: bool = True
    """Whether there are `session.usage` events, and totals in the session's record."""
    collapse_confirmations: bool = True
    """Whether a second confirmation of a call is accepted and ignored, or gets a 400."""
    atomic_sends: bool = True
    """Whether one refused input stops its whole request, or only the inputs from it on."""

    def __init__(self, clock: VirtualClock, new_id: Callable[[str], str], session_id: str) -> None:
        self.id = session_id
        """Its id."""
        self.tasks: list[FakeTask] = []
        """Its tasks, oldest first."""
        self.inputs: list[Json] = []
        """Every input that it accepted. A message that was sent twice is here twice."""
        self.mounts: dict[str, bytes] = {}
        """The content of each mounted file, by its full path in the sandbox."""
        self.is_pushed: Callable[[Json], bool] = lambda event: True
        """Asked about each event. False keeps it off the stream, so that only history has it."""
        self.filed_late_by: Callable[[Json], float] = lambda event: 0
        """Asked about each event: the seconds until history files it, behind newer events."""
        self._clock = clock
        self._new_id = new_id
        self._history = History(clock)
        self._streams = Streams(clock)
        self._agent = Agent(self)
        self._by_id: dict[str, FakeTask] = {}
        self._open_tasks: set[FakeTask] = set()
        self._unlisted: set[FakeTask] = set()
        self._files: list[tuple[Json, bytes, float]] = []
        self._ending: str | None = None
        self._record: Json = {"agent": {"id": "agent-fake"}, "environment_id": "env-fake"}
        self._created = self._updated = clock.time()

    def __repr__(self) -> str:
        return f"FakeSession({self.id!r})"

    @property
    def status(self) -> str:
        """Its status now, or `"deleted"`."""
        tasks = self._open_tasks and self.status_while_tasks_run == "running"
        busy = self._agent.busy or self._unlisted or tasks
        return self._ending or ("running" if busy else "idle")

    @property
    def events(self) -> list[Json]:
        """Every processed event in history's order, whether or not history shows it yet."""
        with self._clock.lock:
            return [record.body for record in self._history.records if record.stamp is not None]

    @property
    def messages(self) -> list[str]:
        """The text of each message that it accepted."""
        return [text_of(event) for event in self.inputs if event["type"] == "user.message"]

    @property
    def tags(self) -> dict[str, str]:
        """Its tags. One without a value has `""`."""
        return {tag["key"]: tag.get("value", "") for tag in self._record.get("tags", ())}

    @property
    def open_streams(self) -> int:
        """How many streams are connected."""
        with self._clock.lock:
            return len(self._streams.open)

    def work_of(self, message_id: str) -> FakeWork:
        """What the agent really did because of a message, so far."""
        return self._agent.works[message_id]

    @_change
    def send(self, text: str) -> str:
        """Take a message as if from another client, and return its id.

        Raises:
            ValueError: The service would refuse it now.
        """
        event = {"id": self._new_id("sevt"), "type": "user.message", "content": text_blocks(text)}
        try:
            self._agent.receive([event])
        except Refusal as refusal:
            raise ValueError(f"The message was refused: {refusal.reply.body.decode()}") from None
        self.inputs.append(event)
        return str(event["id"])

    @_change
    def on_message(self, *steps: Step | str | Callable[[str], Sequence[Step | str]]) -> None:
        """Script the agent: steps for every message, or one function from its text to steps."""
        script: Script = [step for step in steps if not callable(step)]
        if len(steps) == 1 and callable(steps[0]):
            script = steps[0]
        elif any(callable(step) for step in steps):
            raise TypeError("Pass steps, or one function that returns them.")
        self._agent.script = script

    @_change
    def add_task(
        self,
        tool: str = "bash",
        *,
        states: States = ("running",),
        exit_code: int | None = None,
        output: str = "",
        description: str | None = None,
        video: bytes | None = None,
        on_cancel: OnCancel = "cancel",
        extra: Json | None = None,
    ) -> FakeTask:
        """Add a task, whose timetable starts now. Its end does not wake the agent.

        Args:
            states: `(state, seconds)` for each stage, and then the last state.
            output: The text of its result.
            video: What its `video_url` serves.
            on_cancel: `cancel` stops it at once, `accept` after 2 s, and `unconfirmed` after 2 s
                of `unknown`. `refuse` gives a reason. `ignore` accepts, but the task runs on.
            extra: Fields to add to its JSON, or to replace.
        """
        plan = StartTask(
            tool,
            states=states,
            exit_code=exit_code,
            output=output,
            description=description,
            video=video,
            on_cancel=on_cancel,
        )
        return self._add_task(plan, extra or {}, lambda task: None)

    @_change
    def add_output(self, name: str, content: bytes, *, delay: float = 0) -> str:
        """Deliver a file, which is registered after `delay` seconds. Returns its id."""
        file = {
            "id": self._new_id("file"),
            "filename": name,
            "description": f"/mnt/session/outputs/{name}",
            "bytes": len(content),
            "status": "active",
            "created_at": int(self._clock.time()),
            "expire_at": -1,
        }
        self._files.append((file, content, self._clock.elapsed + delay))
        return str(file["id"])

    @_change
    def emit(self, type: str, /, *, late_by: float = 0, push: bool = True, **fields: object) -> str:
        """Produce an event and return its id. `fields` may also replace the id or the stamp.

        With `late_by`, history files it that many seconds late, behind newer events. With
        `push=False`, it reaches history only.
        """
        return self._publish({"type": type, **fields}, late_by=late_by, push=push)

    def say(self, text: str, *, late_by: float = 0) -> str:
        """Produce an `agent.message` with its previews, and return its id."""
        fields = {"id": self._new_id("sevt"), "content": text_blocks(text)}
        with self._clock.lock:
            self._streams.preview({"type": "agent.message", **fields})
            return self._publish({"type": "agent.message", **fields}, late_by=late_by)

    @_change
    def push_raw(self, data: bytes) -> None:
        """Write any bytes to each stream, as one chunk."""
        for feed in self._streams.subscribed:
            feed.write(data)

    @_change
    def drop_streams(self, how: Literal["cut", "mid_frame", "eof", "drain"] = "cut") -> None:
        """End each stream: by a broken socket, one inside a frame, a clean EOF, or draining."""
        last = {
            "mid_frame": b'data: {"id":"sevt-cut","ty',
            "drain": _DRAINING,
            "cut": b"",
            "eof": b"",
        }
        if how not in last:
            raise ValueError(f"how must be one of {list(last)}.")
        for feed in self._streams.open:
            feed.write(last[how])
            feed.end("cut" if how in ("cut", "mid_frame") else "eof")

    @_change
    def stall_streams(self) -> None:
        """Leave each stream open, but send nothing more on it."""
        for feed in self._streams.open:
            feed.stalled = True

    @_change
    def drop_slow_subscribers(self, *, after: float = 0) -> None:
        """Withhold events for `after` seconds, then send the service's error and close."""
        for feed in self._streams.subscribed:
            feed.stalled = True
            self._clock.call_later(after, functools.partial(self._drop_as_slow, feed))

    @_change
    def expire_page_tokens(self, *, status: Literal[400, 410] = 400) -> None:
        """Make every history page token given so far stale."""
        self._history.generation += 1
        self._history.stale_status = status

    @_change
    def terminate(self) -> None:
        """End the session. Its tasks go on to their ends, but wake nobody."""
        self.emit("session.status_terminated")
        self._end("terminated")

    @_change
    def fail(self) -> None:
        """Put the session in status `failed`, for which there is no event."""
        self._end("failed")

    @_change
    def delete(self) -> None:
        """Delete the session, with its history."""
        self.emit("session.deleted")
        self._end("deleted")
        self.drop_streams("eof")

    def _end(self, how: str) -> None:
        self._ending, self._updated = how, self._clock.time()
        self._agent.stop()

    def _add_task(
        self, plan: StartTask, extra: Json, before_start: Callable[[FakeTask], None]
    ) -> FakeTask:
        task = FakeTask(self._clock, self._new_id("task"), self.id, plan, extra)
        self.tasks.append(task)
        self._by_id[task.task_id] = task
        task.on_change = self._task_changed
        before_start(task)
        task._next_stage()
        return task

    def _task_changed(self, task: FakeTask) -> None:
        if task.done:
            self._open_tasks.discard(task)
            self._agent.task_ended(task)
        else:
            self._open_tasks.add(task)

    def _enqueue(self, event: Json) -> Record:
        record = self._history.file(event)
        if self.publish_queued:
            record.queued_visible_at = self._history.visible_at(self.history_lag)
            self._push(event | {"processed_at": None})
        return record

    def _publish(
        self, event: Json, record: Record | None = None, *, late_by: float = 0, push: bool = True
    ) -> str:
        self._clock._note_change()
        self._updated = self._clock.time()
        record = record or self._history.file(event)
        skew = self.input_skew if event["type"].startswith(("user.", "system.")) else 0
        record.stamp, text = self._history.stamp(self.timestamps, skew)
        record.body = {"id": event.get("id") or self._new_id("sevt"), "processed_at": text} | event
        in_order = self._history.visible_at(self.history_lag)
        late_by = max(late_by, self.filed_late_by(record.body))
        record.visible_at = max(in_order, self._clock.elapsed + late_by)
        if push and self.is_pushed(record.body):
            self._push(record.body)
        return str(record.body["id"])

    def _push(self, body: Json) -> None:
        if feeds := self._streams.subscribed:
            data = frame(body)
            for feed in feeds:
                feed.write(data)
                if len(feed.chunks) > self.backlog_limit:
                    feed.chunks.clear()
                    self._drop_as_slow(feed)

    def _drop_as_slow(self, feed: Feed) -> None:
        error = {"type": "unknown_error", "message": "The subscriber fell behind."}
        stamp = self._history.stamp(self.timestamps)[1]
        event = {"id": self._new_id("sevt"), "type": "session.error", "processed_at": stamp}
        feed.stalled = False
        feed.write(frame(event | {"error": error}))
        feed.end("eof")

    def _to_json(self) -> Json:
        created, updated = (datetime.fromtimestamp(t, UTC) for t in (self._created, self._updated))
        times = {"created_at": created.isoformat(), "updated_at": updated.isoformat()}
        usage = {"usage": self._agent.totals} if self.send_usage else {}
        head = {"id": self.id, "type": "session", "status": self.status}
        return head | self._record | times | usage
