"""Slow tools in a Bumblehive agent. Install `bumblehive==0.4.*` yourself; we do not depend on it.

Needs CHAT_BASE_URL, CHAT_API_KEY and CHAT_MODEL for an OpenAI-style chat endpoint, and ARK_API_KEY
and SESSION_ID for the Ark task. The first argument is the prompt.
"""

import asyncio
import os
import sys
import tempfile

from bumblehive import BumblehiveRuntime, MessageHistory, RuntimeArguments, from_config

from ark_tasks import AsyncArkTasks
from ark_tasks.background import BackgroundJobs, Round

OWN_TOOLS = ["look_up", "build_report", "crawl", "watch_task", "delegate", "ask_user"]


async def slowly(seconds: float, result: str) -> str:
    await asyncio.sleep(seconds)
    return result


def add_tools(runtime: BumblehiveRuntime, jobs: BackgroundJobs) -> None:
    for tool in jobs.tools():
        runtime.tools.tool(
            tool.function, name=tool.name, description=tool.description, parameters=tool.parameters
        )

    @runtime.tools.tool
    async def look_up(word: str) -> object:
        """Look a word up. This always waits for the answer."""
        return await jobs.submit(slowly(0.1, f"{word}: found"), wait_seconds=None)

    @runtime.tools.tool
    async def build_report(seconds: float) -> object:
        """Build a report. A quick one comes back at once, and a slow one reports later."""
        return await jobs.submit(slowly(seconds, "report built"), wait_seconds=0.3, name="report")

    @runtime.tools.tool
    async def crawl(site: str) -> object:
        """Crawl a site in the background. The result comes in a later message."""
        return await jobs.submit(slowly(0.5, f"{site}: 12 pages"), wait_seconds=0, name="crawl")

    @runtime.tools.tool
    async def watch_task(task_id: str) -> object:
        """Be told when an Ark task ends."""
        return await jobs.watch(os.environ["SESSION_ID"], task_id, wait_seconds=0)

    @runtime.tools.tool
    async def delegate(request: str) -> object:
        """Give a request to a sub-agent, whose answer comes in a later message."""

        async def sub_agent() -> str | None:
            result = await runtime.run(request, config={"agent": {"tool_names": []}})
            if result.error:
                raise RuntimeError(result.error)
            return result.final_content

        return await jobs.submit(sub_agent(), wait_seconds=0)

    @runtime.tools.tool
    async def ask_user(question: str) -> object:
        """Ask the user something, and go on working. The answer comes in a later message."""
        answer = asyncio.to_thread(input, f"{question!r} ")
        return await jobs.submit(answer, wait_seconds=0, name="question")


async def main(prompt: str, workspace: str) -> None:
    async with AsyncArkTasks() as client, BackgroundJobs(client=client) as jobs:
        arguments = RuntimeArguments(
            base_url=os.environ["CHAT_BASE_URL"],
            api_key=os.environ["CHAT_API_KEY"],
            model=os.environ["CHAT_MODEL"],
            workspace=workspace,  # Without these three it uses the home folder and the network.
            skills_dir=workspace,
            context_window_tokens=0,
            tool_names=OWN_TOOLS + [tool.name for tool in jobs.tools()],
        )
        runtime, history = from_config(arguments), MessageHistory()
        add_tools(runtime, jobs)

        async def play(messages: list[str], current: Round) -> None:
            run = runtime.run("\n\n".join(messages), history=history)
            current.attach(run.steer)
            result = await run
            if result.error:  # Bumblehive returns a failure. Raising puts the messages back.
                raise RuntimeError(result.error)
            current.requeue(run.take_pending())
            history.replace_run_messages(result.messages)
            print("agent:", result.final_content)

        async with runtime:
            for attempts_left in (2, 1, 0):
                try:
                    await jobs.run_until_done(play, [] if history.get_history() else prompt)
                    break
                except RuntimeError as error:
                    print("round failed:", error)
                    if not attempts_left:
                        raise


with tempfile.TemporaryDirectory() as folder:
    asyncio.run(main(sys.argv[1], folder))
