"""Generate a video, show the task's progress, and save the file in the current folder."""

import asyncio
import os

from ark_tasks import AsyncArkTasks, TaskUpdate


async def main() -> None:
    async with AsyncArkTasks() as client:
        session = client.session(os.environ["SESSION_ID"])
        prompt = "Generate a five-second video of a city at night."
        async with session.stream_turn(prompt, timeout=1800) as stream:
            async for item in stream:
                if isinstance(item, TaskUpdate):
                    print(item.task.task_id, item.task.state)
            turn = await stream.result()
        for task in turn.tasks:
            if task.tool.name == "video_generate":
                print("saved", await session.download_video(task.raise_for_state(), "."))


asyncio.run(main())
