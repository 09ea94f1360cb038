import pytest

from ark_tasks import Tool
from ark_tasks.testing import CallCustomTool


@pytest.fixture
def answer(session, remote):
    """Has the agent call a tool in a real turn, and gives the answer that the service got."""

    def call(tool, /, **arguments):
        name = (tool if isinstance(tool, Tool) else Tool(tool)).name
        remote.on_message(CallCustomTool(name, arguments), "Done.")
        assert session.run_turn("go", tools=[tool]).text == "Done."
        return remote.inputs[-1]

    return call


@pytest.fixture
def told(answer):
    """As `answer`, but gives its text, after "error: " if it is an error."""

    def call(tool, /, **arguments):
        result = answer(tool, **arguments)
        (block,) = result["content"]
        return "error: " * result["is_error"] + block["text"]

    return call
