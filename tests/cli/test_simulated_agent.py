"""The agent that `fake-server` and `demo` play."""

import io

import pytest

from ark_tasks import AgentThinking, PreviewDelta
from ark_tasks.cli.simulated import scripted_agent


@pytest.fixture
def chat(fake_ark):
    fake_ark.agent = scripted_agent
    with fake_ark.client() as client:
        yield client.create_session("any-agent", "any-environment")


def test_it_reasons_writes_at_length_and_delivers_what_its_answer_names(chat):
    with chat.stream_turn("Run the tests", previews=True) as stream:
        items = list(stream)
    assert any(isinstance(item, AgentThinking) and item.text for item in items)
    assert sum(isinstance(item, PreviewDelta) for item in items) > 30
    (output,) = chat.list_outputs()
    assert output.filename in stream.result().text


@pytest.mark.parametrize("text", ["Delete the old builds", "Tidy up, but confirm."])
def test_it_asks_first_and_obeys_the_answer(chat, text):
    asked = []
    denied = chat.run_turn(text, approve=lambda call: bool(asked.append(call)))
    allowed = chat.run_turn(text, approve=lambda call: True)
    assert (asked[0].name, "rm " in asked[0].input["command"]) == ("bash", True)
    assert (denied.tasks, "did not allow" in denied.text) == ([], True)
    assert allowed.text.startswith("All 128 pass.")


def test_it_names_attached_files_whose_names_choose_nothing(chat):
    file = io.BytesIO(b"x")
    file.name = "delete video.txt"
    turn = chat.run_turn("Look", files=[file])
    assert "/mnt/session/uploads/delete video.txt" in turn.messages[0].text
    assert turn.text.startswith("All 128 pass.")
