"""Sending input to a session: a message never twice, and an answer until it is there."""

import json
from collections.abc import Iterable, Mapping, Sequence
from itertools import islice
from typing import Any, Literal

from .._api.requester import encode_body, parse
from .._api.retry import is_unclear
from .._api.session import SessionRef
from .._io.clock import NEVER, Deadline, Expired
from ..errors import ArkTasksError, DeliveryUnknownError, InvalidResponseError
from ..models.event_parsing import RawEvents, event_adapter
from ..models.events import Event
from .history import find_input
from .inputs import Input, answered_call, with_id

Answers = dict[tuple[str, str], Input | Literal["claimed", "sent"]]
"""One client's part in tool calls, by session and call."""

_LOOKS = (0.0, 1.0, 2.0)
"""Pauses before each look for an input whose fate is unclear."""
_ANSWERS_KEPT = 4096


class AnswerBook:
    """One session's share of a client's `Answers`. Each is claimed, then prepared, then sent."""

    def __init__(self, session: SessionRef, answers: Answers) -> None:
        self._session = session
        self._answers = answers

    def claim(self, call_id: str) -> bool:
        """Whether the caller may make the answer, since nobody else on this client has."""
        with self._session.port.lock:
            is_free = self._state(call_id) is None
            self._answers.setdefault((self._session.id, call_id), "claimed")
        return is_free

    def is_claimed(self, call_id: str) -> bool:
        return self._state(call_id) == "claimed"

    def note_prepared(self, call_id: str, answer: Input | None) -> None:
        """With `None`, the claim is given up."""
        with self._session.port.lock:
            if self.is_claimed(call_id):
                del self._answers[self._session.id, call_id]
                if answer is not None:
                    self._answers[self._session.id, call_id] = answer

    def prepared(self, call_id: str) -> Input | None:
        return state if isinstance(state := self._state(call_id), dict) else None

    def note_sent(self, events: Iterable[Mapping[str, Any]]) -> None:
        with self._session.port.lock:
            for call_id in filter(None, map(answered_call, events)):
                self._answers[self._session.id, call_id] = "sent"
            # A claim is never dropped: its handler is still at work, however old it is.
            unclaimed = (key for key, state in self._answers.items() if state != "claimed")
            for key in list(islice(unclaimed, max(len(self._answers) - _ANSWERS_KEPT, 0))):
                del self._answers[key]

    def is_sent(self, call_id: str) -> bool:
        """History may not show it yet."""
        return self._state(call_id) == "sent"

    def _state(self, call_id: str) -> Input | str | None:
        return self._answers.get((self._session.id, call_id))


class InputBatch:
    """Some inputs, checked and given their ids, for one request."""

    def __init__(self, session: SessionRef, events: Sequence[Mapping[str, Any]]) -> None:
        if isinstance(events, str | bytes) or not isinstance(events, Sequence):
            raise TypeError(f"events must be a list of dicts, not {type(events).__name__}.")
        if not events:
            raise ValueError("events is empty, so there is nothing to send.")
        self._session = session
        self.events = [with_id(event) for event in events]
        self._body = encode_body({"events": self.events})
        self.id: str = self.events[0].get("id", "")
        self.maybe_sent = False

    async def post(self, deadline: Deadline) -> list[Event]:
        """The receipts. After an error, `maybe_sent` says whether the batch may have arrived.

        The service runs a repeated message twice, but takes only the first answer to a call. So
        answers alone go again after an unclear reply.
        """
        requester, path = self._session.requester, f"{self._session.path}/events"

        async def attempt() -> list[Event]:
            requester.port.check(deadline)
            was_unclear, self.maybe_sent = self.maybe_sent, True
            try:
                reply = await requester.call("POST", path, deadline, body=self._body, once=True)
            except ArkTasksError as error:
                self.maybe_sent = was_unclear or is_unclear(error)
                raise
            receipts = parse(RawEvents.model_validate_json, reply, f"POST {path}").data
            if not receipts:
                raise InvalidResponseError(f"POST {path} gave no receipt.", cause="shape")
            self.id = receipts[0].id or self.id
            return self._completed(receipts)

        only_answers = all(map(answered_call, self.events))
        return await requester.retrying(attempt, deadline, write=not only_answers)

    async def send(self, book: AnswerBook) -> list[Event]:
        try:
            receipts = await self.post(NEVER)
        except ArkTasksError as error:
            if not self.maybe_sent:
                raise
            if (stored := await self._find()) is None:
                raise self._unknown(error) from error
            receipts = self._completed([stored])
        book.note_sent(self.events)
        return receipts

    def _unknown(self, error: ArkTasksError) -> DeliveryUnknownError:
        advice = "It was not sent again, and may still be queued. "
        if all(map(answered_call, self.events)):
            advice = "Giving the same answer again is safe."
        elif self.events[0]["type"] == "user.message":
            advice += "Call follow_turn() with this error's message_id to find out."
        else:
            advice += "Watch for it."
        text = f"It is not known whether {self.id} reached session {self._session.id}: {error}"
        return DeliveryUnknownError(f"{text} {advice}", message_id=self.id)

    async def _find(self) -> Event | None:
        """One request stores all of its events, so the first stands for the rest."""
        port, kind = self._session.port, self.events[0]["type"]
        deadline = Deadline(port.now(), sum(_LOOKS) + self._session.requester.timeout)
        for pause in _LOOKS if self.id else ():
            try:
                await port.sleep_until(port.now() + pause, deadline)
                if found := await find_input(self._session, self.id, kind, deadline, pages=1):
                    return found
            except (ArkTasksError, Expired):
                break
        return None

    def _completed(self, receipts: list[Event]) -> list[Event]:
        """One receipt for each input, with the id that we gave it if the service names none."""
        done = []
        for index, sent in enumerate(self.events):
            if index >= len(receipts):
                done.append(event_adapter().validate_json(json.dumps(sent)))
            elif not receipts[index].id and "id" in sent:
                done.append(receipts[index].model_copy(update={"id": sent["id"]}))
            else:
                done.append(receipts[index])
        return done
