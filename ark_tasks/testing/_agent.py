"""Decides what the agent takes up next, a message or a notice, and when it rests."""

from collections import deque
from dataclasses import dataclass
from typing import TYPE_CHECKING

from ._calls import ANSWER_TYPES, Calls
from ._clock import Timer
from ._history import Record
from ._player import TOKENS, Failed, Player, Playing, Steps
from ._steps import Script, StartTask
from ._tasks import FakeTask
from ._wire import Json, Refusal, text_of
from ._work import FakeWork

if TYPE_CHECKING:
    from ._session import FakeSession


@dataclass
class _Message:
    events: list[Json]
    """The message, and any system message that came with it."""
    records: list[Record]
    """Their places in history, if they had to queue."""
    work: FakeWork


@dataclass
class _Notice:
    """News for the agent: a task or a sub-agent has ended."""

    due: float
    steps: Steps
    work: FakeWork
    report: Json | None = None


class Agent:
    def __init__(self, session: "FakeSession") -> None:
        self.session = session
        self.script: Script = ["OK."]
        self.calls = Calls()
        self.works: dict[str, FakeWork] = {}
        self.requests = 0
        self._clock = session._clock
        self._queue: deque[_Message] = deque()
        self._notices: deque[_Notice] = deque()
        self._tasks: dict[FakeTask, FakeWork] = {}  # Those whose end will wake the agent.
        self._main: Playing | None = None
        self._children: set[Playing] = set()  # Sub-agents that the main thread does not wait for.
        self._timers: dict[Playing, Timer] = {}
        self._announced = False  # `status_running` was sent, and no idle since.
        self._last_answer: Json = {}

    @property
    def busy(self) -> bool:
        return not self.calls.open and bool(self._main or self._notices or self._children)

    @property
    def totals(self) -> Json:
        return {name: count * self.requests for name, count in TOKENS.items()}

    def check(self, event: Json) -> Json | None:
        """Refuse an input that the service would. For a repeated answer, give its first copy."""
        if event["type"] in ANSWER_TYPES:
            collapse = self.session.collapse_confirmations
            return self.calls.check(event, collapse_confirmations=collapse)
        if event["type"] == "user.message" and self.calls.open:
            awaited = ", ".join(self.calls.open)
            raise Refusal(400, "RequiresActionRejected", f"Tool calls await answers: {awaited}.")
        if event["type"] == "user.message" and len(self._queue) >= self.session.queue_limit:
            raise Refusal(409, "SessionBusy", "The session's queue is full.")
        return None

    def receive(self, events: list[Json]) -> None:
        """Take one input, or a message with its system message."""
        session, first = self.session, events[0]
        if self.check(first) is not None:
            return
        if first["type"] == "user.message":
            work = self.works[first["id"]] = FakeWork(first["id"])
            queued = self._main is not None or bool(self._queue) or session.hold_messages
            records = [session._enqueue(event) for event in events] if queued else []
            self._queue.append(_Message(events, records, work))
            self.look_for_work()
        elif first["type"] == "user.interrupt":
            self._interrupt(first)
        elif first["type"] in ANSWER_TYPES:
            self.calls.record(first)
            if self.calls.open or self._main is None:
                session._publish(first)
            else:
                self._last_answer = first
                self._proceed(self._main)
        else:
            session._publish(first)

    def look_for_work(self) -> None:
        if self._main is None and (self._has_notice() or self._has_message()):
            self._main = self._work_until_done()
            self._proceed(self._main)

    def between_steps(self) -> Playing:
        if self.session.take_messages == "between_steps" and not self.session.hold_messages:
            yield from self._take_next()

    def await_answers(self, answer_types: dict[str, str], child: Json | None) -> Playing:
        thread = child or self._thread()
        for call_id, answer_type in answer_types.items():
            self.calls.add(call_id, answer_type, thread["session_thread_id"])
        reason = {"type": "requires_action", "event_ids": list(answer_types)}
        self._rest(reason, thread, session_too=True)
        yield None
        self._begin(thread)
        self.session._publish(self._last_answer)

    def start_task(self, plan: StartTask, work: FakeWork) -> None:
        work._owed += 1
        self.session._add_task(plan, {}, lambda task: self._tasks.update({task: work}))
        work.tasks.append(task := self.session.tasks[-1])
        if lag := self.session.task_listing_lag:
            self.session._unlisted.add(task)
            self._clock.call_later(lag, lambda: self.session._unlisted.discard(task))

    def task_ended(self, task: FakeTask) -> None:
        if work := self._tasks.pop(task, None):
            self._notify(task.plan.then, work)

    def start_child(self, playing: Playing, report: Json, then: Steps, work: FakeWork) -> None:
        def until_reported() -> Playing:
            for seconds in playing:
                if seconds is None:
                    raise ValueError("A sub-agent that is not waited for cannot call the client.")
                yield seconds
            self._children.discard(child)
            self._notify(then, work, report)

        work._owed += 1
        self._children.add(child := until_reported())
        self._proceed(child)

    def stop(self, outcome: str = "terminated") -> None:
        for timer in self._timers.values():
            timer.cancel()
        for work in self.works.values():
            if not work.finished:
                work.outcome, work._owed = outcome, 0
        self._main = None
        for held in (self._timers, self._children, self._queue, self._notices, self._tasks):
            held.clear()
        self.calls.open.clear()

    def _notify(self, steps: Steps, work: FakeWork, report: Json | None = None) -> None:
        delay, steps = self.session.wake_up_time, [steps] if isinstance(steps, str) else steps
        self._notices.append(_Notice(self._clock.elapsed + delay, steps, work, report))
        self._clock.call_later(delay, self.look_for_work)

    def _has_notice(self) -> bool:
        return bool(self._notices) and self._notices[0].due <= self._clock.elapsed

    def _has_message(self) -> bool:
        return bool(self._queue) and not self.session.hold_messages

    def _proceed(self, playing: Playing) -> None:
        self._timers.pop(playing, None)
        try:
            seconds = next(playing)
        except StopIteration:
            if playing is self._main:
                self._main = None
                self.look_for_work()
        else:
            if seconds is not None:
                timer = self._clock.call_later(seconds, lambda: self._proceed(playing))
                self._timers[playing] = timer

    def _work_until_done(self) -> Playing:
        session, reason = self.session, "end_turn"
        self._begin(self._thread())
        try:
            yield from self._take_next()
            while not session.idle_between_turns and (self._has_notice() or self._has_message()):
                yield from self._take_next()
        except Failed:
            reason = "retries_exhausted"
        if session._ending is None:
            held = not session.idle_while_tasks_run and (self._tasks or self._notices)
            awaited = self._children or any(notice.report for notice in self._notices)
            session_too = reason != "end_turn" or not (held or awaited)
            self._rest({"type": reason}, self._thread(), session_too=session_too)

    def _take_next(self) -> Playing:
        if self._has_message() and not (self.session.notices_first and self._has_notice()):
            yield from self._take_message(self._queue.popleft())
        elif self._has_notice():
            yield from self._take_notices()

    def _take_message(self, message: _Message) -> Playing:
        for index, event in enumerate(message.events):
            self.session._publish(event, message.records[index] if message.records else None)
        script = self.script
        steps = script(text_of(message.events[0])) if callable(script) else script
        try:
            yield from Player(self, message.work).play(steps)
        finally:
            message.work._owed = max(message.work._owed - 1, 0)

    def _take_notices(self) -> Playing:
        """Notices that are taken together share one closing message: that of the last."""
        notices = [self._notices.popleft()]
        while self.session.notices_together and self._notices:
            notices.append(self._notices.popleft())
        *earlier, last = notices
        try:
            for notice in notices:
                if notice.report is not None:
                    self.session._publish(notice.report)
            for notice in earlier:
                yield from Player(self, notice.work).play(notice.steps[:-1])
            player = Player(self, last.work)
            yield from player.play(last.steps) if last.steps else player.ask_model([])
            for work in {notice.work for notice in earlier} - {last.work}:
                work.mixed = last.work.mixed = True
        finally:
            for notice in notices:
                notice.work._owed = max(notice.work._owed - 1, 0)

    def _interrupt(self, event: Json) -> None:
        if event.get("session_thread_id") not in (None, self._thread()["session_thread_id"]):
            self.session._publish(event)
            return
        working = self._announced or bool(self.calls.open)
        self.stop("interrupted")
        self.session._publish(event)
        for task in self.session.tasks:
            task._cancel()
        if working:
            self._rest({"type": "end_turn"}, self._thread(), session_too=True)

    def _begin(self, thread: Json) -> None:
        if not self._announced:
            self._announced = True
            self.session.emit("session.status_running")
        self.session.emit("session.thread_status_running", **thread)

    def _rest(self, reason: Json, thread: Json, *, session_too: bool) -> None:
        session = self.session
        session.emit("session.thread_status_idle", stop_reason=reason, **thread)
        if session_too:
            self._announced = False
            if session.send_usage:
                session.emit("session.usage", usage=self.totals)
            session.emit("session.status_idle", stop_reason=reason)

    def _thread(self) -> Json:
        thread = self.session.id.replace("sesn-", "sthr-", 1)
        return {"session_thread_id": thread, "agent_name": "fake-agent"}
