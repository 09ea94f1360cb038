"""Turns under random stream and send faults.

Run many seeds with `python -m tests.turns.simulation 3000`.
"""

import random

from ark_tasks import APIError, DeliveryUnknownError, TransportError, WaitTimeoutError
from ark_tasks.testing import AskConfirmation, Fail, FakeArk, Pause, StartTask
from tests.events.simulation import main, plan_faults
from tests.support import Clients


def plan_turn(rng, name):
    """A script, and the outcome, text and task states that it must give."""
    steps, states = [Pause(rng.choice([0, 0, 2, 40])), f"remark {name}"], []
    if rng.random() < 0.15:
        return [*steps, Fail()], ("retries_exhausted", f"remark {name}", [])
    if rng.random() < 0.2:
        steps.append(AskConfirmation())
    for _ in range(rng.choice([0, 0, 1, 3])):
        states.append(rng.choice(["succeeded", "failed"]))
        stages = [("running", rng.uniform(0, 50)), ("unknown", rng.choice([0, 8])), states[-1]]
        steps.append(StartTask(states=stages, output=name, then=[f"report {name}"]))
    silent = len(steps) > 2 and rng.random() < 0.3
    text = f"report {name}" if states else "" if silent else f"answer {name}"
    return steps + ([] if silent else [f"answer {name}"]), ("end_turn", text, states)


def again(call):
    """An application retries a call that failed before anything was stored."""
    while True:
        try:
            return call()
        except (APIError, TransportError):
            continue


def play(rng, session, name):
    def follow(message_id):
        return again(lambda: session.follow_turn(message_id, timeout=2000))

    def start():
        timeout = rng.choice([2000, 2000, rng.uniform(1, 30)])
        if rng.random() < 0.5:
            return session.run_turn(name, timeout=timeout)
        with session.stream_turn(name, timeout=timeout) as stream:
            said = [item.text for item in stream if getattr(item, "type", "") == "agent.message"]
            assert all(text.endswith(name) for text in said), f"{name} was shown {said}"
            return stream.result()

    try:
        turn = again(start)
    except WaitTimeoutError as error:
        assert "2000" not in str(error), "hung"
        turn = follow(error.message_id) if error.message_id else play(rng, session, name)
    if turn.outcome == "requires_action":
        session.confirm_tool(turn.pending_event_ids[0], allow=True)
        turn = follow(turn.message_id)
    return turn


def simulate(seed):
    rng = random.Random(seed)
    fake = FakeArk(seed=seed)
    remote = fake.add_session()
    lag = rng.choice([0, 2, 45])
    remote.history_lag = rng.uniform(0, lag)
    remote.timestamps = rng.choice(["distinct", "tied", "seconds"])
    remote.model_time = rng.choice([0.1, 1.5])
    for unknown in ("publish_queued", "idle_while_tasks_run", "filter_by_filing_time"):
        setattr(remote, unknown, rng.random() < 0.5)
    plans = {f"m{number}": plan_turn(rng, f"m{number}") for number in range(3)}
    remote.on_message(lambda text: plans[text][0])
    plan_faults(random.Random(-seed), fake, remote, lag)
    send_faults = [
        lambda: fake.lose_reply(on="send"),
        lambda: fake.delay(40, on="send"),
        lambda: fake.fail(502, on="send", took_effect=True),
        lambda: fake.fail(502, on="send"),
        lambda: fake.fail(429, on="send"),
        lambda: fake.refuse_connection(on="send"),
        lambda: fake.fail(503, on="list_tasks", times=2),
        *[lambda: None] * 5,
    ]
    with Clients(("sync", "async")[seed % 2]) as clients:
        session = clients.of(fake).session(remote.id)
        for name, (_, expected) in plans.items():
            rng.choice(send_faults)()
            try:
                turn = play(rng, session, name)
            except DeliveryUnknownError:
                if name in remote.messages:
                    return f"{name} was stored, but not found"
                continue
            except (AssertionError, WaitTimeoutError) as error:
                return str(error)
            found = (turn.outcome.value, turn.text, [task.state.value for task in turn.tasks])
            if found != expected or any(task.result.text != name for task in turn.tasks):
                return f"{name} gave {found}, not {expected}"
            if remote.messages.count(name) != 1:
                return f"{name} was stored {remote.messages.count(name)} times"
    return None


if __name__ == "__main__":
    main(simulate)
