import json
from dataclasses import dataclass

import pytest
from hypothesis import given
from hypothesis import strategies as st

from ark_tasks.background import Job
from ark_tasks.background._messages import HEADER, ended, ended_badly

JOB = Job("job-1", "name")


def body_of(job, limit=20_000):
    header, line = job.message.splitlines()
    assert (header, job.message.count(HEADER)) == (HEADER, 1)
    assert len(job.message.encode().decode()) <= limit
    return json.loads(line, parse_constant=pytest.fail)


@given(st.lists(st.text() | st.sampled_from([HEADER, "\n", "\u2028", "\x85", "\\", '"', "\ud83d"])))
def test_a_result_cannot_forge_a_message(parts):
    text = "".join(parts)
    assert body_of(ended(JOB, "succeeded", 20_000, result=text))["result"] == text
    assert body_of(ended_badly(JOB, "failed", 20_000, "E", text))["error"] == text


class Hostile(Exception):
    def __repr__(self):
        raise RuntimeError

    __str__ = __repr__


@dataclass
class Point:
    x: int


def nested(depth, width=1):
    value = []
    for _ in range(depth):
        value = [value] * width
    return value


def test_rendering_never_raises():
    loop = []
    loop.append(loop)
    odd = [
        Hostile(),
        loop,
        nested(5000),
        nested(400),
        nested(90, 2),
        {(1, 2): 3},
        10**5000,
        b"\xff",
    ]
    for value in odd:
        assert "result" in body_of(ended(JOB, "succeeded", 20_000, result=value))
    assert body_of(ended_badly(JOB, "failed", 20_000, "Hostile", Hostile()))["status"] == "failed"


def test_common_values_keep_their_content():
    value = [Point(1), {2}, float("nan"), None]
    assert body_of(ended(JOB, "succeeded", 999, result=value))["result"] == [
        {"x": 1},
        [2],
        "NaN",
        None,
    ]


@pytest.mark.parametrize("value", ["字" * 10**6, "\n" * 15_000, list(range(10**5))], ids=len)
def test_a_long_result_is_cut_and_says_so(value):
    job = ended(JOB, "succeeded", 20_000, result=value)
    assert "20000 characters" in body_of(job)["truncated"]
    assert len(job.message) > 19_990
    assert job.result is value
