"""A chat with uploads, live replies, approvals and downloads. Needs fastapi and uvicorn.

Run it against a simulated Ark with this command, and open http://127.0.0.1:8000:

    ark-tasks fake-server | (v=$(head -5); eval "${v:?}"; uvicorn chat:app --app-dir examples)

Its agent asks for approval if your message has the word "delete". For real Ark, set ARK_API_KEY,
AGENT_ID and ENVIRONMENT_ID, and run the `uvicorn` part alone.

The server keeps nothing, so it can be killed at any time. The page, `chat.html`, makes up a random
id for the chat and a key for each message, and asks again when a reply breaks off. Whoever has a
chat's id can use that chat, and anyone can start one: put your own login in `open_chat`.
"""

import json
import os
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from tempfile import TemporaryDirectory, TemporaryFile
from typing import Annotated
from uuid import UUID

from fastapi import BackgroundTasks, Body, Depends, FastAPI, HTTPException, Request
from fastapi.responses import FileResponse, JSONResponse, StreamingResponse
from pydantic import BaseModel

import ark_tasks as ark

AGENT_ID, ENVIRONMENT_ID = os.environ["AGENT_ID"], os.environ["ENVIRONMENT_ID"]
MAX_UPLOAD = 100 * 2**20  # The most that a session can mount.

client = ark.AsyncArkTasks()


@asynccontextmanager
async def lifespan(app: FastAPI) -> AsyncIterator[None]:
    async with client:
        yield


app = FastAPI(lifespan=lifespan)


async def open_chat(chat_id: UUID) -> ark.AsyncSession:
    return await client.create_session(AGENT_ID, ENVIRONMENT_ID, key=f"example-chat-{chat_id}")


Chat = Annotated[ark.AsyncSession, Depends(open_chat)]


class Message(BaseModel):
    text: str
    files: list[str] = []
    """Paths in this chat's sandbox. An id would not do: it can name any file of the account."""
    key: str
    first_try: bool = False


@app.get("/")
async def page() -> FileResponse:
    return FileResponse(Path(__file__).with_suffix(".html"))


@app.post("/chats/{chat_id}/uploads")
async def upload(chat: Chat, name: str, request: Request) -> dict[str, str]:
    """The request's body is the file."""
    with TemporaryFile() as file:
        async for chunk in request.stream():
            file.write(chunk)
            if file.tell() > MAX_UPLOAD:
                raise HTTPException(413, f"A file can have up to {MAX_UPLOAD // 2**20} MiB.")
        mounted = await chat.add_file(await client.upload_file(file, name=name))
    return {"path": mounted.mount_path}


@app.post("/chats/{chat_id}/turns")
async def send(chat: Chat, message: Message) -> StreamingResponse:
    """With the same key again, this follows the first message and sends no second one."""
    attached = [f"Attached: {json.dumps(path, ensure_ascii=False)}" for path in message.files]
    text = "\n".join([message.text, *attached])
    return reply(
        chat.stream_turn(text, key=message.key, first_try=message.first_try, previews=True)
    )


@app.get("/chats/{chat_id}/turns/{message_id}")
async def follow(chat: Chat, message_id: str, after: str | None = None) -> StreamingResponse:
    """Go on with a reply after an approval, a reload or a restart."""
    return reply(chat.follow_turn_stream(message_id, after=after, previews=True))


@app.post("/chats/{chat_id}/calls/{call_id}", status_code=204)
async def decide(chat: Chat, call_id: str, allow: Annotated[bool, Body(embed=True)]) -> None:
    await chat.confirm_tool(call_id, allow=allow)


@app.get("/chats/{chat_id}/outputs")
async def outputs(chat: Chat, known: int = 0) -> list[dict[str, object]]:
    """Files are registered late, so this waits a while for more than the page knows."""
    files = await chat.list_outputs(wait=10, at_least=known + 1)
    return [{"id": file.id, "name": file.filename, "bytes": file.bytes} for file in files]


@app.get("/chats/{chat_id}/outputs/{file_id}")
async def download(chat: Chat, file_id: str, afterwards: BackgroundTasks) -> FileResponse:
    own = {file.id: file for file in await chat.list_outputs()}
    if file_id not in own:
        raise HTTPException(404, "This chat has no such file.")
    folder = TemporaryDirectory()
    afterwards.add_task(folder.cleanup)
    path = await chat.download_output(own[file_id], folder.name)
    # With a `filename` it is an attachment, so HTML that the agent wrote cannot run as our page.
    return FileResponse(path, filename=path.name, media_type="application/octet-stream")


@app.exception_handler(ValueError)
@app.exception_handler(ark.ArkTasksError)
async def explain(request: Request, error: Exception) -> JSONResponse:
    return JSONResponse({"detail": str(error)}, 400 if isinstance(error, ValueError) else 502)


def reply(stream: ark.AsyncTurnStream) -> StreamingResponse:
    lines = (json.dumps(frame) + "\n" async for frame in frames(stream))
    headers = {"Cache-Control": "no-store", "X-Accel-Buffering": "no"}
    return StreamingResponse(lines, media_type="application/x-ndjson", headers=headers)


async def frames(stream: ark.AsyncTurnStream) -> AsyncIterator[dict[str, object]]:
    """All that the browser is told of a turn. What is not named here stays on the server."""
    try:
        async with stream:
            yield {"type": "sent", "message_id": stream.message_id}
            async for item in stream.with_notices():
                match item:
                    case ark.PreviewDelta():
                        yield {"type": "draft", "text": item.text}
                    case ark.AgentMessage() if item.text.strip():
                        yield {"type": "message", "id": item.id, "text": item.text}
                    case ark.UserToolConfirmation():
                        yield {"type": "decision", "id": item.tool_use_id, "result": item.result}
                    case ark.TaskUpdate(task=task):
                        name, state = task.tool.name, task.state
                        yield {"type": "task", "id": task.task_id, "name": name, "state": state}
                    case ark.StreamNotice():  # Keeps proxies from closing a quiet connection.
                        yield {"type": "notice", "kind": item.kind}
            turn = await stream.result()
        calls = [describe(call) for call in turn.pending_calls]
        why = turn.error.message if turn.error else ""
        yield {"type": "end", "outcome": turn.outcome, "calls": calls, "detail": why}
    except ark.ArkTasksError as error:
        yield {"type": "error", "detail": str(error)}


def describe(call: ark.ToolCall) -> dict[str, str]:
    arguments = json.dumps(call.input, indent=2, ensure_ascii=False)  # JavaScript rounds long ids.
    return {"id": call.id, "kind": call.kind, "name": call.name, "arguments": arguments}
