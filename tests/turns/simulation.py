"""The real clients in hostile worlds, judged by what the fake's agent really did.

Run many seeds with `python -m tests.turns.simulation 10000`.
"""

import contextlib
import random
from collections import defaultdict

from ark_tasks import (
    AgentMessage,
    APIError,
    DeliveryUnknownError,
    Deny,
    ToolCall,
    TransportError,
    WaitTimeoutError,
)
from tests.events.simulation import main
from tests.support import Clients, Crash, crash_at
from tests.turns.worlds import World

HUNG = 30_000
"""Seconds. The longest work in any world is under seven hours."""
SLOW = 400
"""Seconds by which a result may follow the end of all work, with every fault counted in."""


class Application:
    """Runs the turn to its end, as a program would that follows the manual."""

    def __init__(self, rng, world, clients):
        self.rng, self.world, self.clients = rng, world, clients
        self.allowed = set()
        self.runs = defaultdict(int)
        self.has_handlers = rng.random() < 0.7
        self.restart()

    def restart(self):
        self.session = self.clients.of(self.world.fake).session(self.world.remote.id)
        self.runs.clear()

    def approve(self, call):
        if call.input["command"] != "ls":
            return Deny("too risky")
        self.allowed.add(call.id)
        return True

    def look_up(self, order: int, call: ToolCall):
        self.runs[call.id] += 1
        assert self.runs[call.id] == 1
        return {"order": order, "worth": self.rng.random()}  # No two runs give the same.

    def handlers(self):
        return {"tools": [self.look_up], "approve": self.approve} if self.has_handlers else {}

    def play(self, message_id=None):
        while True:
            try:
                turn = self.follow(message_id) if message_id else self.start()
                if turn.outcome != "requires_action":
                    return turn
                message_id = turn.message_id
                self.answer_by_hand(turn)
            except (APIError, TransportError):
                pass  # Nothing was stored.
            except WaitTimeoutError as error:
                assert str(HUNG) not in str(error), f"hung: {error}"
                message_id = error.message_id
            except Crash:
                self.restart()
                sent = [e for e in self.world.remote.inputs if e["id"].startswith("sevt-ch")]
                message_id = sent[0]["id"] if sent else None

    def start(self):
        options = self.handlers() | {
            "timeout": self.rng.choice([HUNG, HUNG, self.rng.uniform(1, 30)])
        }
        if self.rng.random() < 0.7:
            return self.session.run_turn("ours", **options)
        with self.session.stream_turn("ours", **options) as stream:
            return watch(stream)

    def follow(self, message_id):
        if self.rng.random() < 0.7:
            return self.session.follow_turn(message_id, timeout=HUNG, **self.handlers())
        with self.session.follow_turn_stream(message_id, timeout=HUNG, **self.handlers()) as stream:
            return watch(stream)

    def answer_by_hand(self, turn):
        assert turn.pending_calls, "requires_action with no calls"
        assert not self.has_handlers, "left a call open that it has a handler for"
        for call in turn.pending_calls:
            with contextlib.suppress(DeliveryUnknownError):
                if call.kind == "custom_tool":
                    self.session.send_tool_result(call.id, "by hand")
                else:
                    self.session.confirm_tool(call.id, allow=bool(self.approve(call)))


def watch(stream):
    shown = [item.id for item in stream if isinstance(item, AgentMessage)]
    turn = stream.result()
    has_all = sorted(shown) == sorted(message.id for message in turn.messages)
    assert has_all or turn.shared, "streamed other messages than those of the turn"
    return turn


def judge(world, turn):
    remote = world.remote
    work = remote.work_of(turn.message_id)
    if missing := {t.task_id for t in work.tasks} - {t.task_id for t in turn.tasks}:
        return f"lacks {len(missing)} of its tasks"
    if turn.shared:
        if not set(work.messages[-1:]) <= {message.id for message in turn.messages}:
            return "lacks its last message"
        return None if world.may_be_shared else "is shared, though alone"
    found = (turn.outcome.value, turn.text, [(t.task_id, t.state.value) for t in turn.tasks])
    true = (work.outcome, work.text, [(t.task_id, t.state) for t in work.tasks])
    if found != true:
        return f"gave {found}, not {true}"
    if work.mixed:
        return "is not shared, though one reply covered two messages"
    if any(task.result.text != "ours" for task in turn.tasks):
        return "has a task without its result"
    if turn.usage.output_tokens != world.reported(work.output_tokens):
        return f"counts {turn.usage.output_tokens} tokens, not {work.output_tokens}"
    return None


def judge_answers(world, app, work):
    answers = defaultdict(list)
    for event in world.remote.inputs:
        answers[event.get("tool_use_id") or event.get("custom_tool_use_id")].append(event)
    if not work.finished or any(len(answers[call]) != 1 for call in work.calls):
        return "a call was left unanswered, or got two answers"
    tried = [e for request in world.fake.requests_to("send") for e in request.json["events"]]
    if any(e.get("result") == "allow" and e["tool_use_id"] not in app.allowed for e in tried):
        return "a call was approved unasked"
    return None


def simulate(seed):
    """What went wrong, or None. Even seeds use the sync client, and odd ones the async."""
    rng = random.Random(seed)
    world = World(random.Random(-seed - 1), seed)
    fake, remote = world.fake, world.remote
    with Clients(("sync", "async")[seed % 2]) as clients:
        app = Application(rng, world, clients)
        if rng.random() < 0.3:
            crash_at(fake, rng.randrange(rng.choice([8, 30])))
        try:
            turns = {"run_turn": app.play()}
            late = fake.clock.elapsed - world.last_event_at
            fake.clock.advance(rng.choice([0, 0, 5, 100, 5000]))
            app.restart()
            turns["follow_turn"] = app.play(turns["run_turn"].message_id)
        except DeliveryUnknownError:
            return "the message was stored, but not found" if "ours" in remote.messages else None
        except AssertionError as error:
            return str(error)
    fake.clock.advance(HUNG)  # Whatever a turn left unfinished now comes to light.
    if (count := remote.messages.count("ours")) != 1:
        return f"the message was stored {count} times"
    if late > SLOW:
        return f"returned {late:.0f} s after the last event"
    for name, turn in turns.items():
        if fault := judge(world, turn):
            return f"{name} {fault}"
    return judge_answers(world, app, remote.work_of(turn.message_id))


if __name__ == "__main__":
    main(simulate)
