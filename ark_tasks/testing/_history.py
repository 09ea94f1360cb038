"""A session's stored events: their stamps, when each becomes visible, and their pages."""

import math
import operator
from dataclasses import dataclass
from datetime import datetime, timedelta, timezone
from typing import Literal

from ._clock import VirtualClock
from ._wire import Json, RecordedRequest, Refusal, limit_of

Timestamps = Literal["distinct", "tied", "seconds"]
_BEIJING = timezone(timedelta(hours=8))
_BOUNDS = {"gt": operator.gt, "gte": operator.ge, "lt": operator.lt, "lte": operator.le}


@dataclass(slots=True)
class Record:
    body: Json
    filed: float
    stamp: float | None = None
    visible_at: float = math.inf
    queued_visible_at: float = math.inf


class History:
    def __init__(self, clock: VirtualClock) -> None:
        self._clock = clock
        self._last_stamp = 0.0
        self._last_visible = 0.0
        self.records: list[Record] = []
        self.generation = 0
        self.stale_status = 400

    def file(self, body: Json) -> Record:
        """Give an event its place, which a queued input keeps however late it is processed."""
        self.records.append(record := Record(body, self._clock.time()))
        return record

    def visible_at(self, lag: float) -> float:
        """History stores events in order, so none overtakes one that lags more."""
        self._last_visible = max(self._last_visible, self._clock.elapsed + lag)
        return self._last_visible

    def stamp(self, style: Timestamps, skew: float = 0) -> tuple[float, str]:
        now = round(self._clock.time(), 6)
        if style == "distinct":
            now = self._last_stamp = max(now, round(self._last_stamp + 1e-6, 6))
        now = float(int(now + skew)) if style == "seconds" else now + skew
        moment = datetime.fromtimestamp(now, _BEIJING)
        if style == "seconds":
            return now, moment.isoformat()
        return now, moment.isoformat(timespec="microseconds").replace("+", "192+")

    def page(self, request: RecordedRequest, filter_by_filing: bool) -> Json:
        limit, types = limit_of(request, 50, 200), request.params.get("types")
        if (order := request.param("order", "asc")) not in ("asc", "desc"):
            raise Refusal(400, "InvalidParameter", "order must be asc or desc.")
        bounds = self._bounds(request)
        step, first = (1, 0) if order == "asc" else (-1, len(self.records) - 1)
        if token := request.param("page"):
            generation, _, place = token.partition(".")
            if generation != str(self.generation) or not place.isdecimal():
                raise Refusal(self.stale_status, "InvalidParameter", "The page token is not valid.")
            first = min(int(place), len(self.records) - 1)
        now = self._clock.elapsed
        data: list[Json] = []
        for index in range(first, len(self.records) if step > 0 else -1, step):
            record = self.records[index]
            processed = record.visible_at <= now
            if not (processed or record.queued_visible_at <= now):
                continue
            if types and record.body["type"] not in types:
                continue
            moment = record.filed if filter_by_filing else record.stamp if processed else None
            if bounds and (moment is None or not all(_BOUNDS[b](moment, t) for b, t in bounds)):
                continue
            if len(data) == limit:
                return {"data": data, "next_page": f"{self.generation}.{index}"}
            data.append(record.body if processed else record.body | {"processed_at": None})
        return {"data": data}

    def _bounds(self, request: RecordedRequest) -> list[tuple[str, float]]:
        try:
            return [
                (name, datetime.fromisoformat(text).timestamp())
                for name in _BOUNDS
                if (text := request.param(f"created_at[{name}]"))
            ]
        except ValueError:
            raise Refusal(400, "InvalidParameter", "created_at must be RFC 3339.") from None
