"""The tool calls that await a client, and the service's rules for their answers."""

from dataclasses import dataclass

from ._wire import Json, Refusal

ANSWER_TYPES = ("user.tool_confirmation", "user.custom_tool_result", "user.tool_result")


@dataclass
class _Call:
    answer_type: str
    thread_id: str
    answer: Json | None = None


class Calls:
    def __init__(self) -> None:
        self._calls: dict[str, _Call] = {}
        self.open: list[str] = []

    def add(self, call_id: str, answer_type: str, thread_id: str) -> None:
        self._calls[call_id] = _Call(answer_type, thread_id)
        self.open.append(call_id)

    def answer_to(self, call_id: str) -> Json:
        return self._calls[call_id].answer or {}

    def check(self, event: Json, *, collapse_confirmations: bool) -> Json | None:
        """Refuse an answer that the service would. For a harmless repeat, give the first copy."""
        call_id = _call_id(event)
        call = self._calls.get(call_id)
        if call is None or call.answer_type != event["type"]:
            raise Refusal(400, "InvalidPayload", f"No tool call {call_id} awaits this answer.")
        if event.get("session_thread_id") not in (None, call.thread_id):
            raise Refusal(400, "InvalidPayload", "session_thread_id is not that of the call.")
        if (first := call.answer) is None:
            if call_id not in self.open:
                raise Refusal(400, "InvalidPayload", f"The tool call {call_id} was abandoned.")
            return None
        if event["type"] == "user.tool_confirmation":
            if collapse_confirmations:
                return first
            raise Refusal(400, "InvalidPayload", f"The tool call {call_id} awaits no confirmation.")
        if any(first.get(key) != event.get(key) for key in ("content", "is_error")):
            raise Refusal(400, "InvalidPayload", f"The tool call {call_id} has another result.")
        if first["id"] != event["id"]:
            raise Refusal(409, "Conflict", f"The tool call {call_id} already has this result.")
        return first

    def record(self, event: Json) -> None:
        self._calls[_call_id(event)].answer = event
        self.open.remove(_call_id(event))


def _call_id(event: Json) -> str:
    custom = event["type"] == "user.custom_tool_result"
    return str(event.get("custom_tool_use_id" if custom else "tool_use_id"))
