"""Forward one session to a browser by SSE. Needs fastapi and uvicorn.

    uvicorn relay:app --app-dir examples

Each event's SSE id is the checkpoint token. A browser sends the last one back as `Last-Event-ID`
when it reconnects, so the relay keeps no state and can be killed at any time. It checks nobody's
identity: put it behind your own login.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from typing import Annotated

from fastapi import FastAPI, Header, HTTPException
from fastapi.responses import HTMLResponse, StreamingResponse

from ark_tasks import (
    AsyncArkTasks,
    AsyncEventStream,
    Checkpoint,
    InvalidCheckpointError,
    StreamNotice,
)

PAGE = """<!doctype html><meta charset="utf-8"><title>Session</title><pre id="log"></pre><script>
const source = new EventSource("events");
source.onmessage = (message) => document.getElementById("log").append(message.data + "\\n");
source.addEventListener("end", () => source.close());
</script>"""

client = AsyncArkTasks()
session = client.session(os.environ["SESSION_ID"])


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(lifespan=lifespan)


@app.get("/")
async def page() -> HTMLResponse:
    return HTMLResponse(PAGE)


@app.get("/events")
async def events(last_event_id: Annotated[str | None, Header()] = None) -> StreamingResponse:
    try:
        start = Checkpoint.parse(last_event_id) if last_event_id else "beginning"
        stream = session.stream_events(start=start)
    except InvalidCheckpointError as error:
        raise HTTPException(400, str(error)) from None
    headers = {"Cache-Control": "no-store"}
    return StreamingResponse(frames(stream), media_type="text/event-stream", headers=headers)


async def frames(stream: AsyncEventStream) -> AsyncIterator[str]:
    async with stream:
        async for item in stream.with_notices():
            if isinstance(item, StreamNotice):
                yield f": {item.kind}\n\n"  # Keeps proxies from closing a quiet connection.
            else:
                yield f"id: {stream.checkpoint.token}\ndata: {json.dumps(item.to_dict())}\n\n"
    yield "event: end\ndata:\n\n"
