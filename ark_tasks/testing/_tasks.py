"""A task whose states follow a timetable."""

from collections.abc import Callable
from typing import get_args

from ._clock import Timer, VirtualClock
from ._steps import OnCancel, StartTask
from ._wire import Json, text_blocks

FINAL = ("succeeded", "failed", "cancelled")
_ERROR_CODES = {"failed": "upstream", "cancelled": "killed", "unknown": "internal"}
_CANCEL_TAKES = 2.0


class FakeTask:
    """A task in the fake. Make one with `FakeSession.add_task`."""

    task_id: str
    """Its id."""
    state: str
    """Its state now."""

    def __init__(
        self, clock: VirtualClock, task_id: str, session_id: str, plan: StartTask, extra: Json
    ) -> None:
        stages = [plan.states] if isinstance(plan.states, str) else plan.states
        self._stages = [(stage, None) if isinstance(stage, str) else stage for stage in stages]
        if not self._stages or any(seconds is None for _, seconds in self._stages[:-1]):
            raise ValueError("states needs a last state, and (state, seconds) for each before it.")
        if plan.on_cancel not in get_args(OnCancel):
            raise ValueError(f"on_cancel must be one of {get_args(OnCancel)}.")
        self._clock = clock
        self._timer: Timer | None = None
        self._extra = extra
        self._times = {"created_at": self._milliseconds()}
        self._session_id = session_id
        self.task_id = task_id
        self.plan = plan
        self.state = ""
        self.on_change: Callable[[FakeTask], None] = lambda task: None

    def __repr__(self) -> str:
        return f"FakeTask({self.task_id!r}, state={self.state!r})"

    @property
    def done(self) -> bool:
        """It has ended."""
        return self.state in FINAL

    def set_state(self, state: str) -> None:
        """Move to a state now, and drop the rest of the timetable."""
        with self._clock.lock:
            self._stages = [(state, None)]
            self._next_stage()

    def _next_stage(self) -> None:
        if self._timer is not None:
            self._timer.cancel()
        self.state, seconds = self._stages.pop(0)
        if self.state != "queued":
            self._times.setdefault("started_at", self._milliseconds())
        if self.done:
            self._times["finished_at"] = self._milliseconds()
        if self._stages and seconds is not None:
            self._timer = self._clock.call_later(seconds, self._next_stage)
        self._clock._note_change()
        self.on_change(self)

    def _cancel(self) -> Json:
        how = "ended" if self.done else self.plan.on_cancel
        if how == "refuse":
            return {"state": self.state, "message": "The task cannot be stopped at this stage."}
        if how == "cancel":
            self.set_state("cancelled")
        elif how in ("accept", "unconfirmed") and self._stages != [("cancelled", None)]:
            waiting = "unknown" if how == "unconfirmed" else self.state
            self._stages = [(waiting, _CANCEL_TAKES), ("cancelled", None)]
            self._next_stage()
        return {"state": self.state}

    def _to_json(self, link: Callable[[bytes], str] | None) -> Json:
        """With `link`, which makes a download URL, the result is included."""
        plan = self.plan
        tool = {"name": plan.tool, "description": plan.description}
        body: Json = {
            "task_id": self.task_id,
            "session_id": self._session_id,
            "session_thread_id": self._session_id.replace("sesn-", "sthr-", 1),
            "state": self.state,
            "tool": {key: value for key, value in tool.items() if value is not None},
            **self._times,
        }
        if code := _ERROR_CODES.get(self.state):
            body |= {"error_code": code, "error_message": f"The task is {self.state}."}
        if link is not None and (self.done or self.state == "unknown"):
            meta: Json = {}
            if plan.exit_code is not None and self.state in ("succeeded", "failed"):
                meta["exit_code"] = plan.exit_code
            if plan.video is not None and self.state == "succeeded":
                meta["video_url"] = link(plan.video)
            body["result"] = {
                "status": "ok" if self.state == "succeeded" else "error",
                "content": text_blocks(plan.output) if plan.output else [],
                **({"meta_info": meta} if meta else {}),
            }
        return body | self._extra

    def _milliseconds(self) -> int:
        return int(self._clock.time() * 1000)
