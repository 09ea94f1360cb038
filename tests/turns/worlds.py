"""Draws a hostile world: any way in which the service may behave within its contract."""

import itertools

from ark_tasks.testing import (
    AskConfirmation,
    CallCustomTool,
    Delegate,
    Fail,
    FakeArk,
    Pause,
    StartTask,
    Together,
    UseTool,
)
from tests.events.simulation import plan_faults

OTHER_WORK = (
    "none",
    "a finished turn",
    "a task that ends before",
    "a task that ends during",
    "a task that never ends",
    "another message",
    "a sub-agent",
)
FAULTS = ("none", "a drop", "a drop with late filing", "an event not pushed", "lag", "a storm")


class World:
    """One session, on which the message "ours" is about to be sent. Each draw is independent."""

    def __init__(self, rng, seed):
        self.rng = rng
        self.fake = FakeArk(seed=seed)
        self.remote = self.fake.add_session()
        self.other_work = rng.choice(OTHER_WORK)
        self.fault = rng.choice(FAULTS)
        self.scripts = {"ours": self._script("ours", ending=True)}
        self.remote.on_message(self.scripts.__getitem__)
        self._draw_service()
        self._start_other_work()
        self._plan_fault()
        self._plan_send_fault()
        self.last_event_at = 0
        self._is_pushed, self.remote.is_pushed = self.remote.is_pushed, self._watch

    @property
    def may_be_shared(self):
        """A sub-agent's tokens show only in `session.usage`. Without it, the turn must say so."""
        if self.other_work == "a sub-agent":
            return not self.remote.send_usage
        if self.remote.timestamps == "seconds" and self._has_call_in_our_first_second():
            return True
        return self.other_work not in ("none", "a finished turn")

    def _has_call_in_our_first_second(self):
        """Whole-second stamps cannot tell whose a task of that second is."""
        events = self.remote.events
        echo = next(index for index, e in enumerate(events) if e["id"].startswith("sevt-ch"))
        results = [e for e in events[:echo] if e["type"] == "agent.tool_result"]
        return bool(results) and results[-1]["processed_at"] == events[echo - 1]["processed_at"]

    def reported(self, tokens):
        return tokens if self.remote.send_spans or self.remote.send_usage else 0

    def _watch(self, event):
        """Also stands for a self-hosted worker, which answers each of its calls in two seconds."""
        clock, agent = self.fake.clock, self.remote._agent
        self.last_event_at = clock.elapsed
        if event["type"] == "session.status_idle":
            for call in event["stop_reason"].get("event_ids", ()):
                if agent.calls._calls[call].answer_type == "user.tool_result":
                    clock.call_later(2, lambda call=call: self._work_on(call))
        return self._is_pushed(event)

    def _work_on(self, call):
        result = {"id": f"sevt-{call}", "type": "user.tool_result", "tool_use_id": call}
        self.remote.inputs.append(result)
        self.remote._agent.receive([result])

    def _draw_service(self):
        rng, fake, remote = self.rng, self.fake, self.remote
        for unknown in (
            "idle_while_tasks_run",
            "notices_together",
            "notices_first",
            "idle_between_turns",
            "send_spans",
            "send_usage",
            "publish_queued",
            "filter_by_filing_time",
            "collapse_confirmations",
            "atomic_sends",
        ):
            setattr(remote, unknown, rng.random() < 0.5)
        remote.status_while_tasks_run = rng.choice(["running", "idle"])
        remote.wake_up_time = rng.choice([0, 0.1, rng.uniform(0, 10), 10])
        remote.task_listing_lag = rng.choice([0, 2])
        remote.input_skew = rng.choice([0, 2, -2])
        remote.take_messages = rng.choice(["between_steps", "after_turn"])
        remote.timestamps = rng.choice(["distinct", "distinct", "tied", "seconds"])
        remote.model_time = rng.choice([0.1, 1.5])
        fake.latency = rng.choice([0, 0.1])
        fake.send_date = rng.random() < 0.8
        if rng.random() < 0.25:
            fake.limit_rate(rng.choice([1, 3]), per=rng.choice([1, 2]))

    def _task(self, name, depth=0):
        rng = self.rng
        seconds = rng.choice([0, 0.05, rng.uniform(0, 4), rng.uniform(0, 50), 3600])
        ending = rng.choice(["succeeded", "failed"])
        stages = [("running", seconds), *rng.choice([[], [], [("unknown", 8)]]), ending]
        more = [self._task(name, depth + 1)] if depth < 2 and rng.random() < 0.2 else []
        report = [] if rng.random() < 0.05 else [*more, f"report {depth} for {name}"]
        return StartTask(states=stages, output=name, then=report)

    def _client_call(self):
        return self.rng.choice(
            [
                AskConfirmation(input={"command": "ls"}),
                AskConfirmation("search", mcp_server="docs", input={"command": "ls"}),
                AskConfirmation(input={"command": "rm"}, if_denied=["refused for ours"]),
                CallCustomTool("look_up", {"order": 7}),
                UseTool(self_hosted=True),
            ]
        )

    def _script(self, name, *, ending=False):
        """With `ending`, it may also need the client, fail, or say nothing at the end."""
        rng = self.rng
        calls = [self._task(name) for _ in range(rng.choice([0, 0, 1, 1, 2, 3]))]
        calls += [UseTool(seconds=rng.choice([0, 3, 40])) for _ in range(rng.choice([0, 0, 1]))]
        if ending and rng.random() < 0.3:
            calls += [self._client_call() for _ in range(rng.choice([1, 1, 2, 3]))]
        rng.shuffle(calls)
        if calls and rng.random() < 0.4:
            calls = [Together(calls, remark=rng.choice(["", f"remark for {name}"]))]
        if ending and self.other_work == "a sub-agent":
            waited = Delegate([Pause(3), *rng.choice([[], [self._client_call()]]), "found"])
            left = Delegate([Pause(rng.choice([0, 5, 60])), "found"], then=[f"news for {name}"])
            calls.insert(rng.randint(0, len(calls)), rng.choice([waited, left]))
        steps = [Pause(rng.choice([0, 0, 2, 40])), *calls]
        if ending and not calls and rng.random() < 0.2:
            return [*steps, *rng.choice([[], [f"remark for {name}"]]), Fail()]
        silent = ending and calls and rng.random() < 0.15
        return steps if silent else [*steps, f"answer for {name}"]

    def _start_other_work(self):
        rng, remote, clock = self.rng, self.remote, self.fake.clock
        if self.other_work == "a finished turn":
            self.scripts["theirs"] = self._script("theirs")
            work = remote.work_of(remote.send("theirs"))
            while not work.finished or remote.status != "idle":
                clock.advance(max(remote.model_time, 0.5 * all(not t.done for t in work.tasks)))
            clock.advance(rng.choice([0, 0.3, 5, 30]))
        elif self.other_work.startswith("a task"):
            left = {"before": -rng.uniform(0, 12), "during": rng.uniform(0, 20), "ends": 10**7}
            seconds = 30 + left[self.other_work.split()[-1]]
            task = StartTask(states=[("running", seconds), "succeeded"], then=["report for theirs"])
            self.scripts["theirs"] = [task, "answer for theirs"]
            remote.send("theirs")
            clock.advance(30)
        elif self.other_work == "another message":
            self.scripts["theirs"] = self._script("theirs")
            moment = rng.choice([0.3, 5, 60]) * rng.uniform(-1, 1)
            if moment < 0:
                remote.send("theirs")
                clock.advance(-moment)
            else:
                clock.call_later(moment, self._send_theirs)

    def _send_theirs(self):
        try:
            self.remote.send("theirs")
        except ValueError:  # A tool call awaits its answer.
            self.fake.clock.call_later(1, self._send_theirs)

    def _plan_fault(self):
        """Most faults strike at an event's number, so that every step of a turn is hit."""
        rng, remote, clock = self.rng, self.remote, self.fake.clock
        numbers, target = itertools.count(), rng.randrange(rng.choice([10, 25, 60]))

        def drop():
            remote.drop_streams(rng.choice(["cut", "mid_frame", "eof"]))
            self.fake.fail(503, on="stream", times=rng.choice([0, 0, 2]))
            if self.fault == "a drop with late filing":
                until, late = clock.elapsed + rng.choice([0.2, 1, 5]), rng.uniform(0, 45)
                share = rng.choice([0.3, 0.8])
                remote.filed_late_by = lambda event: (
                    late if clock.elapsed <= until and rng.random() < share else 0
                )
            return True

        if self.fault.startswith("a drop"):
            remote.is_pushed = lambda event: next(numbers) != target or drop()
        elif self.fault == "an event not pushed":
            remote.is_pushed = lambda event: next(numbers) != target
        elif self.fault == "lag":
            remote.history_lag = rng.uniform(0, rng.choice([2, 45]))
        elif self.fault == "a storm":
            remote.history_lag = rng.uniform(0, lag := rng.choice([0, 2, 45]))
            plan_faults(rng, self.fake, remote, lag)

    def _plan_send_fault(self):
        fake = self.fake
        faults = [
            lambda: fake.lose_reply(on="send", times=self.rng.choice([1, 3])),
            lambda: fake.delay(40, on="send"),
            lambda: fake.fail(502, on="send", took_effect=True),
            lambda: fake.fail(502, on="send"),
            lambda: fake.fail(429, on="send"),
            lambda: fake.refuse_connection(on="send"),
            lambda: fake.fail(503, on="list_tasks", times=2),
            lambda: fake.fail(403, on="list_tasks"),
            *[lambda: None] * 8,
        ]
        self.rng.choice(faults)()
