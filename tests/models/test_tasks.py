import pickle
from datetime import UTC, datetime

import pytest
from pydantic import ValidationError

from ark_tasks import PollPolicy, RetryPolicy, Task, TaskFailedError, TaskState
from tests.support import task_json


def test_unknown_state_error_code_and_field_are_kept_and_never_done(session, fake_ark):
    fake_ark.reply_with(task_json(state="paused", error_code="melted", priority=3))
    task = session.get_task("task-1")
    assert (task.state, task.error_code, task.priority) == ("paused", "melted", 3)
    assert not task.done
    assert Task.model_validate_json(task.model_dump_json()) == task
    assert pickle.loads(pickle.dumps(task)) == task


def test_times_are_aware_and_read_as_milliseconds():
    task = Task.model_validate(task_json(created_at=1000, started_at=1500, finished_at=4000))
    assert task.created_at == datetime(1970, 1, 1, 0, 0, 1, tzinfo=UTC)
    assert task.duration == 2.5
    assert Task.model_validate(task_json()).duration is None


@pytest.mark.parametrize("result", [{}, {"content": None, "meta_info": None}, {"meta_info": {}}])
def test_exit_code_is_none_when_not_sent(result):
    task = Task.model_validate(task_json(state="succeeded", result=result))
    assert (task.result.meta_info.exit_code, task.result.text) == (None, "")


def test_models_are_frozen_and_hide_signed_links():
    task = Task.model_validate(task_json(result={"meta_info": {"video_url": "https://h/?sig=s"}}))
    assert "sig=s" not in repr(task)
    with pytest.raises(ValidationError):
        task.state = TaskState.FAILED


@pytest.mark.parametrize("state", ["failed", "cancelled", "running", "unknown"])
def test_raise_for_state_raises_for_all_but_success(state):
    task = Task.model_validate(task_json(state=state, error_message="disk full"))
    with pytest.raises(TaskFailedError, match=f"task-1.*{state}.*disk full") as caught:
        task.raise_for_state()
    assert pickle.loads(pickle.dumps(caught.value)).task == task
    assert Task.model_validate(task_json(state="succeeded")).raise_for_state().succeeded


@pytest.mark.parametrize(
    "make",
    [
        lambda: RetryPolicy(attempts=0),
        lambda: RetryPolicy(max_delay=float("nan")),
        lambda: PollPolicy(initial_interval=0),
        lambda: PollPolicy(max_per_minute=-1),
    ],
)
def test_policies_refuse_nonsense(make):
    with pytest.raises(ValueError, match="must be"):
        make()
