"""The live checks of custom tools, confirmations and previews, each in a session of its own."""

import os

from ark_tasks import PreviewDelta, PreviewStart, Tool
from tests.live.sessions import refusal, scratch_session

LOOK_UP = "Call look_up for the keys a, b and c at once, in parallel. Then repeat each result."
RUN = "Run `echo hello` with bash, once. If that is not allowed, say so and stop."
GREET = "Say hello in one sentence."
REFUSED = ("HTTP 400", "HTTP 409")


def look_up(key: str):
    """Look up the value of a key."""


def toolset(**config):
    return {"type": "agent_toolset_20260916", "default_config": config}


def result(call_id, text, **fields):
    content = [{"type": "text", "text": text}]
    event = {"type": "user.custom_tool_result", "custom_tool_use_id": call_id, "content": content}
    return event | {"is_error": False} | fields


def custom_tools(client, template):
    tools = [toolset(enabled=False), Tool(look_up).definition]
    with scratch_session(client, template, tools=tools) as session:

        def post(*events):
            return refusal(lambda: session.send_events(events)) or ""

        turn = session.run_turn(LOOK_UP, timeout=300)
        calls = turn.pending_calls
        yield "Each open call is listed and has an event", is_listed(turn, "custom_tool")
        if not calls:
            return
        first, *others = calls
        word = os.urandom(4).hex()
        yield "A call has its name and arguments", first.name == "look_up" and "key" in first.input
        busy = refusal(lambda: session.send_message("Hello?")) or ""
        yield "A message is refused meanwhile", busy.endswith("RequiresActionRejected")
        yield "A result for no call is a 400", post(result("call_none", "x")).startswith("HTTP 400")
        bad = post(result(first.id, "", content=[{"type": "no_such_block"}]))
        yield "A malformed result is a 400", bad.startswith("HTTP 400")
        yield "A refused result leaves its call open", not post(result(first.id, word))
        yield "The same answer again is accepted", not post(result(first.id, word))
        renamed = result(first.id, word, id=f"sevt-ch{os.urandom(16).hex()}")
        yield "Under another id it is a 400 or 409", post(renamed).startswith(REFUSED)
        yield "Another result is a 400", post(result(first.id, "x")).startswith("HTTP 400")
        if others:
            answers = [result(call.id, "") for call in others]
            mixed = post(answers[0], result(first.id, "x"))
            yield "A request with one conflict gets", mixed or "HTTP 200"
            yield "Its answers can go again, apart, and be empty", not any(map(post, answers))
        else:
            yield "Parallel calls", "not tried: the model made one call"
        turn = session.follow_turn(turn.message_id, tools=[look_up], timeout=300)
        yield "The turn goes on with the first result", word in turn.text
        yield "A custom tool starts no task", not list(session.list_tasks())


def is_listed(turn, kind):
    calls = [call.id for call in turn.pending_calls if call.kind == kind]
    return bool(calls) and calls == turn.pending_event_ids


def confirmations(client, template):
    tools = [toolset(permission_policy={"type": "always_ask"})]
    with scratch_session(client, template, tools=tools) as session:
        turn = session.run_turn(RUN, timeout=300)
        yield "A call that needs permission is listed", is_listed(turn, "confirmation")
        if not turn.pending_calls:
            return
        call = turn.pending_calls[0]
        yield "It has its arguments", "echo hello" in str(call.input)
        session.confirm_tool(call.id, allow=False, deny_message="Not allowed.")
        again = refusal(lambda: session.confirm_tool(call.id, allow=True))
        yield "A second confirmation is ignored or refused", not again or again.startswith(REFUSED)
        yield "A second confirmation gets", again or "HTTP 200"
        with session.follow_turn_stream(
            turn.message_id, approve=lambda call: False, timeout=300
        ) as stream:
            results = [item for item in stream if getattr(item, "type", "") == "agent.tool_result"]
            yield "The turn goes on after a denial", stream.result().outcome == "end_turn"
        yield "The first confirmation stands", all(event.is_error for event in results)


def previews(client, template):
    with (
        scratch_session(client, template) as session,
        session.stream_turn(GREET, previews="all", timeout=300) as stream,
    ):
        items, turn = list(stream), stream.result()
    pieces = [item for item in items if isinstance(item, PreviewDelta)]
    reply = "".join(piece.text for piece in pieces if piece.event_type == "agent.message")
    whole = "".join(message.text for message in turn.messages)
    yield "The reply's previews add up to it, with no reasoning", bool(reply) and reply == whole
    kinds = {item.event.type for item in items if isinstance(item, PreviewStart)}
    yield "Previews came of", ", ".join(sorted(kinds))


CHECKS = (custom_tools, confirmations, previews)
