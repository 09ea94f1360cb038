"""The turn's rule as a table: events, other facts, the time, and the step that must follow."""

import copy
import math
from dataclasses import replace

import pytest

from ark_tasks._events.transcript import Moment
from ark_tasks._turns.facts import ReadHistory
from ark_tasks._turns.rule import next_step
from tests.turns.tables import decide, facts_of, task

BEGIN = "0 running echo"
PLAIN = f"{BEGIN} | 1 answer idle"
STARTED = f"{BEGIN} | 1 tool | 2 answer idle"
FOLLOWED_UP = f"{STARTED} | 50 running | 51 answer idle"
STORED = "0 gap running~ echo~ | 1 answer~ idle~"
QUEUED = "0 gap running~ message~ | 1 answer~ echo@9~ | 9 idle~"
BLOCKED = f"{BEGIN} | 1 custom blocked"
ALWAYS = {"can_answer": lambda call: True}
FOLLOWING = {"began": 10, "gap": 10, "audited": 10, "is_reattached": True}
LONG_AFTER = {"began": 900, "gap": 900, "audited": 900, "is_reattached": True}


def read(at, status, *tasks):
    return {"status": (at, status), "tasks": (at, *tasks)}


# fmt: off
ENDINGS = [
    (PLAIN, {}, 1, "end_turn"),
    (f"{PLAIN} running message", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 answer", {}, 1, "the agent until 31"),
    (f"{BEGIN} | 1 answer failed", {}, 1, "retries_exhausted"),
    (f"{BEGIN} | 1 answer odd", {}, 1, "unknown"),
    (f"{BEGIN} | 1 answer mute", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 answer mute+", {}, 1, "unknown"),
    (f"{BEGIN} | 1 answer interrupt idle", {}, 1, "interrupted"),
    (f"{BEGIN} | 1 answer child_interrupt idle", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 terminated", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 terminated+", {}, 1, "terminated"),
    (f"{BEGIN} | 1 tool | 2 answer failed", {}, 2, "ReadTasks"),
    (f"{BEGIN} | 1 tool | 2 answer failed", {"tasks": (2, task(1))}, 2, "retries_exhausted task-1"),
    (STARTED, {"wait_for_tasks": False}, 2, "ReadTasks"),
    (STARTED, {"wait_for_tasks": False, "tasks": (2, task(1))}, 2, "end_turn task-1"),
    (STARTED, {"wait_for_tasks": False, "tasks": (4, task(3))}, 4, "end_turn"),
    (f"{STARTED} | 9 interrupt", {"tasks": (2, task(1))}, 9, "pass 1, ReadTasks"),
    (f"{STARTED} | 9 interrupt+", {"tasks": (9, task(1, 9))}, 9, "pass 1, interrupted task-1"),
    (f"{STARTED} | 9 interrupt+ idle", {"tasks": (9, task(1, 9))}, 9, "pass 1, interrupted task-1"),
]

REQUESTS = [
    (f"{BEGIN} | 1 no_start idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 no_end idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 custom custom_result no_end custom custom_result answer idle", {"tasks": (1,)}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 worker hidden_result idle", read(1, "idle"), 1, "ReadHistory"),
    ("0 echo@none | 1 answer idle+", {}, 1, "end_turn"),
    (f"{STARTED} | 9 interrupt@none+", {"tasks": (9, task(1, 9))}, 9, "pass 1, interrupted task-1"),
    (f"-9 gap message@none~ | -1 answer~ idle~ | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
    ("0 gap running~ echo@none~ | 1 tool~ answer~ idle~", {**LONG_AFTER, **read(900, "idle")}, 900, "end_turn"),
    (f"{BEGIN} | 1 error answer idle", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 no_call answer idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 custom child_report answer idle+", {"usage": False}, 1, "end_turn shared"),
    (f"{BEGIN} | 1 custom message answer idle", {}, 1, "end_turn shared"),
    (f"{BEGIN} | 1 worker message answer mute", {"tasks": (1,)}, 1, "ReadHistory"),
    (f"-9 answer idle | {BEGIN} | 1 remark_and_tool answer idle", {"spans": False, **read(1, "idle")}, 1, "end_turn +40"),
    (f"-9 answer idle | {BEGIN} | 1 bare_answer idle", {"spans": False}, 1, "end_turn +0"),
    (f"-9 answer idle | {BEGIN} | 1 bare_answer bare_answer idle", {"spans": False}, 1, "ReadTasks"),
    (f"-9 answer idle | {BEGIN} | 1 no_output answer idle", {"spans": False, "tasks": (1,)}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 tool idle | 50 running | 51 answer idle", {**read(51, "idle", task(1, 49))}, 51, "pass 1, end_turn task-1"),
    (f"{STARTED} | 50 running idle", {**read(50, "idle", task(1, 49))}, 50, "pass 1, end_turn task-1"),
    (f"{BLOCKED} custom_result running | 2 answer idle", {}, 2, "pass 1, end_turn"),
    (f"-9 answer idle | {BEGIN} | 1 child child_custom blocked running custom_result child_idle answer idle", {}, 1, "pass 1, end_turn +120"),
    ("0 child running child_echo | 1 answer idle", {"usage": False}, 1, "end_turn"),
    ("0 child running echo | 1 answer idle", {"usage": False}, 1, "end_turn shared"),
    (f"-9 child child_idle message answer idle | {PLAIN}", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 answer child child_idle thread_idle", {}, 9, "ReadTasks"),
    (f"{BEGIN} | 1 no_thinking idle", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 no_end message answer idle", {}, 1, "ReadHistory"),
    (f"-9 answer idle | {BEGIN} | 1 no_output message answer idle", {"spans": False}, 1, "ReadHistory"),
    (f"-9 answer idle | {BEGIN} | 1 no_output idle", {"spans": False}, 1, "ReadHistory"),
    (f"-9 answer idle | {BEGIN} | 1 bare_call blocked", {"spans": False}, 1, "requires_action call-1 +20"),
    (f"-9 answer idle | {BEGIN} | 1 answer message bare_call blocked", {"spans": False}, 1, "requires_action call-1 shared +40"),
    (f"{BEGIN} | 1 answer message no_start idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 custom message answer failed", {}, 1, "retries_exhausted shared"),
    (f"{BEGIN} | 1 custom hidden_custom blocked", {"audited": 61, "status": (61, "idle")}, 61, "requires_action call-1 call-2"),
    (f"{BEGIN} | 1 tool | 9 tool answer idle+", {"wait_for_tasks": False, "tasks": (9, task(1), task(9))}, 9, "end_turn task-1 task-9"),
    (f"{BEGIN} | 1 ask blocked confirmed", {}, 1, "the agent until 31"),
    (f"{BEGIN} | 1 worker blocked result", {}, 1, "pass 1, the agent until 31"),
    (f"{BEGIN} | 1 answer session_idle", {}, 1, "end_turn"),
    ("0 running echo@2 | 0.5 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0.5))}, 1, "end_turn task-0.5"),
    ("0 running echo@99 | 0.5 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0.5))}, 1, "end_turn task-0.5"),
    ("0 echo@2 | 0.5 tool answer idle+", {"wait_for_tasks": False, "tasks": (1, task(0.5))}, 1, "end_turn task-0.5"),
    ("0 answer echo@99 | 0.5 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0.5))}, 1, "end_turn task-0.5 shared"),
    (f"{BEGIN} | 1 tool | 2 answer", {"is_streamed": True, "tasks": (1.5,)}, 2, "the agent until 32"),
    (f"{BEGIN} | 1 tool answer idle", {"status": (0.5, "idle"), "tasks": (1,)}, 1, "ReadStatus"),
    (f"{STARTED} | 30 interrupt+", {"tasks": (30, task(-99, 20), task(1, 30))}, 30, "pass 1, interrupted task-1 shared"),
    (f"-9 running message@0 | -1 answer idle | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
    (f"-9 running message message@0 | -1 answer idle | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
    (f"-9 gap running~ message@0~ | -1 answer~ idle~ | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
    (f"-9 gap message@0~ | -1 answer~ idle~ | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn shared"),
    ("0 gap running~ echo~ | 1 tool~ answer~ idle~", {**LONG_AFTER, "status": (800, "idle"), "tasks": (800,)}, 900, "end_turn"),
    ("0 running message tool answer idle running echo+ | 1 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(1))}, 1, "end_turn task-1"),
    ("0 running message answer echo | 1 answer idle running answer", {}, 1, "end_turn shared"),
]

SILENCE = [
    (BEGIN, {}, 29, "the agent until 30"),
    (BEGIN, {}, 30, "ReadStatus"),
    (BEGIN, {"status": (30, "running")}, 30, "ReadHistory"),
    (BEGIN, {"status": (30, "running"), "audited": 30}, 30, "the agent until 90"),
    (BEGIN, {"status": (120, "running"), "audited": 120}, 120, "the agent until 210"),
    (BEGIN, {"status": (900, "running"), "audited": 900}, 900, "the agent until 1020"),
    (BEGIN, {"status": (20, "idle")}, 20, "the agent until 30"),
    (BEGIN, {"status": (60, "idle", 10), "audited": 60}, 60, "the agent until 70"),
    (BEGIN, {"status": (60, "idle", 10), "audited": 60}, 70, "ReadStatus"),
    (BEGIN, {"status": (70, "idle", 10), "audited": 60}, 70, "ReadHistory"),
    (BEGIN, {"status": (70, "idle", 10), "audited": 70}, 70, "unknown"),
    (f"{BEGIN} | 1 tool", {"status": (90, "idle", 30), "audited": 90}, 90, "ReadTasks"),
    (f"{BEGIN} | 1 tool", {"status": (90, "idle", 30), "audited": 90, "tasks": (90, task(1))}, 90, "a task until 150"),
    (f"{BEGIN} | 1 tool", {"status": (90, "idle", 30), "audited": 90, "tasks": (90, task(1, 80))}, 90, "a task until 150"),
    (f"{BEGIN} | 1 tool", {"status": (90, "idle", 30), "audited": 90, "tasks": (90, task(1, 70))}, 90, "unknown task-1"),
    (BEGIN, {"status": (30, "failed")}, 30, "ReadHistory"),
    (BEGIN, {"status": (30, "failed"), "audited": 30}, 30, "terminated"),
    (BEGIN, {"status": (30, "failed"), "audited": 30, "gap": 20}, 30, "history until 30.25"),
    (BEGIN, {"status": (90, "terminated", 30), "audited": 90, "gap": math.inf}, 90, "terminated"),
    (f"{BEGIN} | 1 tool", {"status": (31, "failed"), "audited": 31}, 31, "ReadTasks"),
    (f"{BEGIN} | 1 tool", {**read(31, "failed", task(1)), "audited": 31}, 31, "terminated task-1"),
    (BEGIN, {"status": (20, "failed"), "audited": 10}, 20, "ReadHistory"),
    (BEGIN, {"status": (99, "failed"), "audited": 70, "gap": 5}, 99, "ReadHistory"),
    (f"{BEGIN} | 1 tool", {"status": (90, "idle", 30), "audited": 90, "tasks": (90, task(1)), "wait_for_tasks": False}, 90, "unknown task-1"),
    ("0 running tool", {"is_streamed": True}, 1, "its echo until 30"),
    (STARTED, {"is_gone": True}, 2, "terminated"),
    (PLAIN, {"is_gone": True}, 1, "end_turn"),
    ("", {"is_gone": True}, 1, "terminated"),
    (f"{BEGIN} | 1 tool", {"is_streamed": True}, 1, "ReadTasks"),
    (f"{BEGIN} | 1 tool", {"is_streamed": True, "tasks": (0.9,)}, 1, "the agent until 1.15"),
    (f"{BEGIN} | 1 tool", {"is_streamed": True, "tasks": (1,)}, 1, "the agent until 31"),
    (f"{STARTED} | 50 running", {"is_streamed": True, "tasks": (2, task(1))}, 50, "pass 1, ReadTasks"),
    ("0 echo | 1 worker", {"is_streamed": True}, 1, "the agent until 31"),
    (BEGIN, {"is_streamed": True}, 1, "the agent until 30"),
    (f"{BEGIN} | 1 tool", {}, 1, "the agent until 31"),
]

TASKS = [
    (STARTED, {}, 2, "ReadStatus"),
    (STARTED, {"status": (1.5, "running")}, 2, "ReadStatus"),
    (STARTED, {"status": (2, "running")}, 2, "ReadTasks"),
    (f"{BEGIN} | 1 tool | 2 answer | 9 idle@2", read(5, "idle"), 9, "ReadStatus"),
    (f"{STARTED} running message", {}, 2, "ReadTasks"),
    (STARTED, read(2, "running", task(1)), 2, "task task-1 until 32"),
    (STARTED, read(2, "idle", task(1)), 2, "task task-1 until 32"),
    (f"{BEGIN} | 1 tool tool | 2 answer idle", read(2, "running", task(1), task(1.5)), 2, "task task-1 and 1 more until 32"),
    (STARTED, {"status": (32, "running"), "tasks": (2, task(1))}, 32, "ReadTasks"),
    (f"{STARTED} | 50 running", read(2, "running", task(1)), 50, "pass 1, the agent until 80"),
    (FOLLOWED_UP, read(2, "running", task(1)), 51, "pass 1, ReadStatus"),
    (FOLLOWED_UP, read(51, "idle", task(1, 49)), 51, "pass 1, end_turn task-1"),
    (FOLLOWED_UP, read(51, "running", task(1, 49)), 51, "pass 1, a follow-up until 51.25"),
    (FOLLOWED_UP, read(51, "running", task(-99), task(1, 49)), 51, "pass 1, end_turn task-1"),
    (FOLLOWED_UP, read(51, "terminated", task(1, 49)), 51, "pass 1, end_turn task-1"),
    (STARTED, {**read(40, "terminated", task(1, 30)), "audited": 40}, 40, "terminated task-1"),
    # A tool call that made no task.
    (STARTED, read(2, "idle"), 2, "end_turn"),
    (STARTED, {"status": (3, "idle"), "tasks": (2,)}, 3, "ReadTasks"),
    (STARTED, read(2, "running"), 2, "a follow-up until 2.25"),
    (STARTED, read(2, "running"), 2.25, "ReadStatus"),
    (STARTED, {"status": (3.9, "running"), "tasks": (2,)}, 3.9, "a follow-up until 4"),
    (STARTED, {"status": (3.9, "running"), "tasks": (2,)}, 4, "ReadTasks"),
    (STARTED, read(16, "running"), 16, "a follow-up until 17"),
    (STARTED, read(16, "running"), 17, "ReadHistory"),
    (STARTED, {**read(500, "running"), "audited": 500}, 500, "a follow-up until 530"),
    (STARTED, {**read(601, "running"), "audited": 601}, 601, "a follow-up until 631"),
    (STARTED, read(602, "running"), 602, "unknown"),
    (STARTED, read(4, "running", task(3)), 4, "task task-3 until 32"),
    (STARTED, read(2, "running", task(-99)), 2, "tasks that are listed late until 16"),
    (STARTED, read(2, "running", task(-99)), 16, "ReadTasks"),
    (STARTED, read(16.1, "running", task(-99)), 16.1, "end_turn"),
    (STARTED, read(20, "running", task(17)), 20, "end_turn"),
    (f"{STARTED} | 3 running message", {"tasks": (17, task(4))}, 17, "end_turn"),
    (f"{STARTED} | 3 running answer", {"tasks": (17,)}, 17, "end_turn"),
    (STARTED, read(4, "idle", task(1, 1.1), task(3)), 4, "proof that nothing followed until 32"),
    (f"{BEGIN} | 1 tool tool | 2 answer idle", read(2, "running", task(1, 1.2), task(1.5)), 2, "task task-1.5 until 32"),
    (FOLLOWED_UP, {"status": (52, "idle"), "tasks": (51, task(1, 49))}, 52, "pass 1, end_turn task-1"),
    (f"{STARTED} | 50 running | 51 answer idle", read(51, "idle", task(1, "undated")), 51, "pass 1, end_turn task-1"),
    (f"{BEGIN} | 1 tool tool | 2 answer idle | 9 running answer idle | 50 running answer idle+", read(50, "idle", task(1, 8), task(1.5, 49)), 50, "pass 2, end_turn task-1 task-1.5"),
    (FOLLOWED_UP, read(51, "idle", task(-99, 20), task(1, 49)), 51, "pass 1, proof that nothing followed until 81"),
    # A task that ended before the agent's next step.
    (STARTED, read(2, "running", task(1, 1.1)), 2, "a follow-up until 2.25"),
    (STARTED, read(2, "idle", task(1, 1.1)), 2, "proof that nothing followed until 32"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "heard": 2}, 2, "proof that nothing followed until 32"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "heard": 15}, 15, "end_turn task-1"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "tokens": 40}, 2, "end_turn task-1"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "tokens": 60}, 2, "proof that nothing followed until 32"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "audited": 62}, 62, "end_turn task-1"),
    (STARTED, {**read(2, "idle", task(1, 1.1)), "heard": 15, "gap": 5}, 15, "ReadHistory"),
    (STARTED, {**read(2, "running", task(-99), task(1, 1.1)), "heard": 15}, 15, "proof that nothing followed until 17"),
    (STARTED, {**read(2, "running", task(-99), task(1, 1.1)), "heard": 15, "tokens": 40}, 17, "ReadStatus"),
    (STARTED, {**read(2, "running", task(-99), task(1, 1.1)), "heard": 18}, 18, "end_turn task-1"),
    (STARTED, {**read(60, "running", task(-99), task(1, 1.1)), "audited": 60}, 60, "proof that nothing followed until 77"),
    # A task that ended after the idle event, with no follow-up so far.
    (STARTED, {"status": (10, "idle"), "tasks": (32, task(1, 20))}, 31, "ReadStatus"),
    (STARTED, {**read(32, "idle", task(1, 20)), "tokens": 40}, 32, "end_turn task-1"),
    (STARTED, {**read(32, "idle", task(1, 9999)), "tokens": 40}, 32, "end_turn task-1"),
    # Something begins after the idle event.
    (f"{STARTED} | 6 running", {"tasks": (6, task(1, 1.1))}, 6, "the agent until 36"),
    (f"{STARTED} | 6 running answer", {"tasks": (6, task(1, 1.1))}, 6, "pass 1, the agent until 36"),
    (f"{STARTED} | 6 running message", {"tasks": (6, task(1, 1.1))}, 6, "pass 1, the agent until 36"),
    (f"{STARTED} | 17 running message", {"tasks": (17, task(1, 1.1)), "heard": 17}, 17, "pass 1, the agent until 47"),
    (f"{STARTED} | 18 running message", {"tasks": (18, task(1, 1.1)), "heard": 18}, 18, "end_turn task-1"),
    (f"{STARTED} | 18 running answer", {"tasks": (18, task(1, 1.1)), "heard": 18}, 18, "pass 1, the agent until 48"),
    (f"{STARTED} | 18 running answer", {"tasks": (18, task(-99, 10), task(1, 1.1)), "heard": 18}, 18, "end_turn task-1"),
    (f"{STARTED} | 30 running answer", {"tasks": (30, task(-99, 10), task(1, 1.1)), "heard": 30}, 30, "pass 1, the agent until 60"),
    (f"{STARTED} | 6 running answer", {"tasks": (6, task(-99, 5), task(1, 1.1))}, 6, "pass 1, the agent until 36"),
    (f"{BEGIN} | 1 tool | 2 answer | 4 idle | 99 running message", {"tasks": (99, task(1, 3)), "heard": 99}, 99, "pass 1, the agent until 129"),
    (f"{FOLLOWED_UP} running message", {"tasks": (51, task(1, 49))}, 51, "pass 1, end_turn task-1"),
    (f"{STARTED} | 6 running message | 99 answer idle+ running message", {"tasks": (99, task(1, 1.1))}, 99, "pass 2, the agent until 129"),
    (f"{STARTED} | 6 running message | 9 answer idle+ | 20 running message | 21 answer idle+ running message", {"tasks": (99, task(1, 1.1)), "heard": 99}, 99, "pass 2, end_turn task-1 shared"),
]

HELD_BACK = [
    (f"{BEGIN} | 1 answer thread_idle", {}, 1, "the agent until 2"),
    (f"{BEGIN} | 1 answer thread_idle", {}, 2, "ReadTasks"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2, task(-99))}, 2, "end_turn"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2, task(-99, -13))}, 2, "end_turn"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2, task(-99, -15))}, 2, "ReadHistory"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2, task(1.5))}, 2, "ReadHistory"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2,), "audited": 2.5}, 2.5, "the session's idle event until 4"),
    (f"{BEGIN} | 1 answer thread_idle", {"tasks": (2,), "audited": 4}, 4, "ReadTasks"),
    (f"{BEGIN} | 1 answer thread_idle running", {"tasks": (1,)}, 1, "pass 1, the agent until 31"),
    (f"{BEGIN} | 1 answer thread_idle+", {"tasks": (2, task(-99)), "spans": False}, 2, "end_turn shared"),
    (f"{BEGIN} | 1 answer child thread_idle", {}, 9, "the agent until 31"),
]

WHOLENESS = [
    (f"{BEGIN} | 1 no_output idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 1}, 1, "history until 1.25"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 9}, 9, "history until 17"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 25}, 25, "history until 31"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 50, "status": (50, "idle")}, 50, "history until 61"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 500, "status": (510, "idle")}, 510, "history until 620"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 601}, 601, "end_turn"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 35, "status": (35, "idle")}, 35, "history until 55"),
    (f"{BEGIN} | 1 no_output idle", {"audited": 61, "status": (61, "idle")}, 61, "history until 121"),
    (PLAIN, {"gap": math.inf}, 1, "end_turn"),
    (f"-9 answer~ thread_idle~ | {BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5, "has_earlier": True}, 5, "history until 6"),
    (f"{BEGIN} | 1 tool | 2 answer idle | 50 gap running~ answer~ idle~", {"gap": 55, "audited": 55, "has_earlier": True, **read(55, "idle", task(1, 49))}, 55, "pass 1, end_turn task-1"),
    (f"{BEGIN} | 5 gap answer~ answer~ idle~", {"gap": 0, "audited": 5, "tasks": (6,), "has_earlier": True}, 5, "history until 5.25"),
    (f"{BEGIN} | 1 no_output idle+", {}, 1, "end_turn"),
    (f"{BEGIN} | 1 idle", {}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 tool idle", read(1, "idle"), 1, "ReadHistory"),
    (f"{BEGIN} | 1 answer answer idle", {}, 1, "ReadTasks"),
    (f"{BEGIN} | 1 answer answer idle", {"tasks": (1,)}, 1, "ReadHistory"),
    (f"{BEGIN} | 1 answer answer idle+", {"tasks": (1,)}, 1, "end_turn"),
    ("0 echo | 1 answer idle", {}, 1, "ReadHistory"),
    (PLAIN, {"spans": False, "usage": False}, 1, "ReadHistory"),
    (PLAIN, {"usage": False}, 1, "end_turn"),
    (f"{BEGIN} | 1 tool tool | 2 answer idle", read(2, "idle", task(1, 1), task(1.5, 1.5)), 2, "ReadHistory"),
    (f"{BEGIN} | 5 gap answer idle", {"gap": 4}, 5, "ReadHistory"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5}, 5, "ReadEarlier"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5, "has_earlier": True}, 5, "end_turn"),
    (f"-9 answer~ idle~ | {BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5}, 5, "end_turn"),
    (f"{BEGIN} | 5 gap hidden_request answer idle+", {"gap": 4, "audited": 5, "has_earlier": True}, 5, "history until 6"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5, "usage": False}, 5, "history until 6"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 5, "spans": False}, 5, "history until 6"),
    (f"{BEGIN} | 5 gap no_output idle+", {"gap": 4, "audited": 5}, 5, "history until 6"),
    (f"{BEGIN} | 5 gap answer answer idle+", {"gap": 5, "audited": 5, "tasks": (5,), "has_earlier": True}, 5, "end_turn"),
    (f"{BEGIN} | 3 gap answer~ | 5 answer idle+", {"gap": 4, "audited": 5, "tasks": (5,), "has_earlier": True}, 5, "history until 6"),
    (f"{BEGIN} | 3 gap tool~ idle~", {"gap": 4, "audited": 5, **read(5, "idle"), "has_earlier": True}, 5, "end_turn"),
    ("0 echo | 5 gap answer idle+", {"gap": 4, "audited": 5, "has_earlier": True}, 5, "history until 6"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": 4, "audited": 64, "usage": False}, 64, "end_turn"),
    (f"{BEGIN} | 5 gap answer idle+", {"gap": math.inf, "audited": 65, "usage": False}, 65, "end_turn"),
    (f"{BEGIN} | 99 gap answer idle", {"gap": 4, "audited": 64}, 99, "ReadHistory"),
    (f"{BEGIN} | 5 answer idle~", {"audited": 6, "usage": False}, 6, "history until 7"),
    (f"{BEGIN} | 5 answer idle~", {"floor": 6, "usage": False}, 6, "end_turn"),
    (STORED, {**FOLLOWING, "usage": False}, 10, "ReadTasks"),
    (STORED, {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
]

SHARING = [
    (f"{BEGIN} | 1 message answer idle", {}, 1, "end_turn shared"),
    ("0 running message | 1 answer echo | 2 answer idle", {}, 2, "end_turn shared"),
    ("0 running message | 1 answer idle running echo | 2 answer idle", {}, 2, "end_turn"),
    ("0 child thread_idle | 1 running echo child_idle | 2 answer idle+", {"usage": False}, 2, "end_turn shared"),
    (STARTED, read(2, "idle", task(-99, 0.5)), 2, "end_turn shared"),
    (STARTED, read(3, "idle", task(-99, 2.5)), 3, "end_turn"),
    (STARTED, read(2, "idle", task(0.4, 0.45)), 2, "end_turn shared"),
    (f"{BEGIN} | 1 tool | 2 answer idle+", {"wait_for_tasks": False, "tasks": (2, task(0.6), task(1))}, 2, "end_turn task-0.6 task-1 shared"),
    (STARTED, read(2, "idle", task(-99, -16)), 2, "end_turn"),
    (STARTED, read(2, "idle", task(-99, -14)), 2, "ReadHistory"),
    ("0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -14)), 2, "end_turn shared"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -14)), 2, "end_turn"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -12)), 2, "end_turn shared"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -14), task(-98, -14)), 2, "end_turn"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer answer idle+", read(2, "idle", task(-99, -14), task(-98, -14)), 2, "end_turn shared"),
    ("-13 running~ idle~ | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -14)), 2, "end_turn"),
    ("-50 running message | -1 answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -60)), 2, "end_turn shared"),
    ("-50 running message | -1 answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -70)), 2, "end_turn"),
    ("-50 running message | -6 answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -60)), 2, "end_turn"),
    ("-1 message answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -70)), 2, "end_turn shared"),
    (f"{BEGIN} | 1 answer answer idle+", {"tasks": (1,), "all_listed": False}, 1, "end_turn shared"),
    (FOLLOWED_UP, {**read(51, "idle", task(1, 49)), "all_listed": False}, 51, "pass 1, end_turn task-1"),
    (f"{BEGIN} | 1 answer answer idle", {"tasks": (1, task(-99, -5))}, 1, "ReadHistory"),
    ("0 running echo+ | 1 answer answer idle+", {"tasks": (1, task(-99, -5))}, 1, "end_turn shared"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer answer idle+", read(2, "idle", task(-99, -14)), 2, "end_turn"),
    ("-13 running~ answer~ idle~ | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -14), task(-98, -12)), 2, "end_turn shared"),
    (f"{BEGIN} | 1 tool | 2 answer answer idle+", {**read(2, "idle", task(1, 2.5)), "all_listed": False, "wait_for_tasks": False}, 2, "end_turn task-1 shared"),
    ("0 running echo | 0 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0))}, 1, "ReadHistory"),
    ("0 running echo+ | 0 tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0))}, 1, "end_turn task-0"),
    ("0 running message tool answer idle running echo+ tool answer idle", {"wait_for_tasks": False, "tasks": (1, task(0))}, 1, "end_turn task-0 shared"),
    ("0 echo | 1 tool answer idle+", {"wait_for_tasks": False, "tasks": (1, task(-9))}, 1, "end_turn"),
    ("0 echo | 1 answer idle+", {}, 1, "end_turn"),
    ("0 answer echo | 1 answer idle", {}, 1, "end_turn shared"),
    ("9 gap echo~ | 10 answer~ idle~", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn shared"),
    (f"{QUEUED} running~ | 10 terminated~", {**LONG_AFTER, "tasks": (900,), "usage": False}, 900, "pass 1, terminated shared"),
    ("0 gap running~ message~ echo~ terminated~", {"gap": 0, "audited": 70, "usage": False}, 70, "terminated shared"),
    (f"-9 answer idle | {BEGIN} | 1 child child_idle answer thread_idle+", {"tasks": (2, task(-99))}, 2, "end_turn shared"),
    ("-50 message | -1 answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -70)), 2, "end_turn shared"),
    ("-50 child child_idle message | -1 answer idle | 0 running echo+ | 1 tool | 2 answer idle", read(2, "idle", task(-99, -70)), 2, "end_turn shared"),
    # The task list is refused.
    (STARTED, {**read(2, "idle"), "withheld": True}, 2, "end_turn shared"),
    (PLAIN, {"tasks": (1,), "withheld": True}, 1, "end_turn"),
    # Usage that the spans do not give.
    (f"{BEGIN} | 1 child child_idle answer idle", {}, 1, "ReadHistory"),
    ("0 running echo+ | 1 child child_idle answer idle", {}, 1, "ReadEarlier"),
    ("0 running echo+ | 1 child child_idle answer idle", {"has_earlier": True}, 1, "end_turn +120"),
    (f"-9 answer idle | {BEGIN} | 1 child child_idle answer idle", {}, 1, "end_turn +120"),
    (f"-9 answer idle | {BEGIN} | 1 answer idle", {"spans": False}, 1, "end_turn +20"),
    (f"{BEGIN} | 1 child child_idle answer idle", {"usage": False}, 1, "end_turn shared"),
    ("-9 answer~ thread_idle~ | 0 running echo+ | 1 child child_idle answer idle", {"has_earlier": True}, 1, "end_turn shared"),
    # History files a queued message ahead of the work before it.
    (f"{QUEUED} running~ | 10 answer~ idle~", {**LONG_AFTER, "tasks": (900,)}, 900, "pass 1, end_turn shared"),
    (f"{QUEUED} | 20 running~ message~", {**LONG_AFTER, "tasks": (900,), "usage": False}, 900, "end_turn shared"),
    ("0 gap running~ message~ echo@30~ | 1 tool~ | 30 answer~ idle~ running~ | 36 answer~ idle~", {**LONG_AFTER, **read(900, "running", task(1))}, 900, "pass 1, end_turn shared"),
    ("0 gap running~ echo@2~ | 1 tool~ | 2 answer~ idle~", {**LONG_AFTER, "wait_for_tasks": False, "tasks": (900, task(1))}, 900, "end_turn task-1"),
    (QUEUED, {**FOLLOWING, "tasks": (10,)}, 10, "ReadStatus"),
    (QUEUED, {**FOLLOWING, "tasks": (10,), "usage": False}, 10, "proof that nothing followed until 10.25"),
    ("0 gap running~ message~ | 1 answer~ echo~ | 9 answer~ idle~ running~", LONG_AFTER, 900, "end_turn shared"),
    (f"{STORED} running~ message~", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
    (f"{STORED} running~ answer~", {**LONG_AFTER, "tasks": (900, task(-99, -5))}, 900, "pass 1, the agent until 930"),
    ("0 gap echo~ | 1 answer~ idle~", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn shared"),
    (f"-9 gap running~ message~ message@0~ | -1 answer~ idle~ | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn shared"),
    (f"-9 gap running~ message~ message~ | -1 answer~ idle~ | {STORED}", {**LONG_AFTER, "tasks": (900,)}, 900, "end_turn"),
]

CALLS = [
    (f"{BEGIN} | 1 custom failed+", ALWAYS, 1, "retries_exhausted"),
    (BLOCKED, {}, 1, "requires_action call-1"),
    (BLOCKED, ALWAYS, 1, "Answer call-1"),
    (BLOCKED, {"is_answered": lambda name: True}, 1, "the agent until 31"),
    (f"{BLOCKED} custom_result", {}, 1, "the agent until 31"),
    (f"{BLOCKED} running custom_result | 2 answer idle", {}, 2, "pass 1, end_turn"),
    (f"{BEGIN} | 1 custom custom blocked+", {"can_answer": lambda call: call.id == "call-2"}, 1, "Answer call-2"),
    (f"{BEGIN} | 1 ask blocked", {"tasks": (1,)}, 1, "requires_action call-1"),
    (f"{BEGIN} | 1 worker blocked", ALWAYS, 1, "a self-hosted worker until 31"),
    (f"{BEGIN} | 1 worker blocked", {"status": (900, "idle", 31), "audited": 31}, 900, "ReadHistory"),
    (f"{BEGIN} | 1 worker blocked", {"status": (900, "idle", 31), "audited": 900}, 900, "a self-hosted worker until 1020"),
    (f"{BEGIN} | 1 answer blocked", {}, 1, "requires_action"),
    (f"{BEGIN} | 1 hidden_custom blocked", {"audited": 1}, 1, "history until 1.25"),
    (f"{BEGIN} | 1 hidden_custom blocked+", {"audited": 61, "usage": False, **ALWAYS}, 61, "requires_action call-1"),
    (f"{BEGIN} | 1 hidden_custom custom blocked", {"audited": 1, **ALWAYS}, 1, "history until 1.25"),
    (f"{BEGIN} | 1 custom custom custom_result blocked", {"tasks": (1,)}, 1, "ReadHistory"),
    (f"{BLOCKED} running custom_result | 2 custom blocked", ALWAYS, 2, "pass 1, Answer call-2"),
    (f"{BEGIN} | 1 custom message blocked", {}, 1, "requires_action call-1 shared"),
    ("0 gap running~ echo~ | 9 custom~ blocked~", {**FOLLOWING, **ALWAYS, "status": (9.5, "idle"), "tokens": 20}, 10, "ReadStatus"),
    ("0 gap running~ echo~ | 9 custom~ blocked~", {**FOLLOWING, **ALWAYS, "status": (10, "idle"), "usage": False}, 10, "proof that nothing followed until 10.25"),
    ("0 running custom echo blocked+", {"usage": False, **ALWAYS}, 1, "requires_action call-1 shared"),
    ("0 gap running~ echo~ | 9 custom~ blocked~", {**FOLLOWING, **ALWAYS}, 10, "ReadStatus"),
    ("0 gap running~ echo~ | 9 custom~ blocked~", {**FOLLOWING, **ALWAYS, "status": (10, "idle"), "tokens": 20}, 10, "Answer call-1"),
    ("0 gap running~ echo~ | 9 custom~ blocked~", {**FOLLOWING, **ALWAYS, "status": (10, "running"), "tokens": 20}, 10, "proof that nothing followed until 10.25"),
    (BLOCKED, {**ALWAYS, "status": (1, "failed"), "audited": 1}, 1, "terminated"),
]

NO_ECHO = [
    ("", {}, 0, "its echo until 30"),
    ("", {"status": (30, "idle"), "audited": 30}, 30, "its echo until 90"),
    ("", {"status": (90, "idle", 30), "audited": 90}, 90, "NeverArrived"),
    ("", {"status": (90, "failed", 30), "audited": 90}, 90, "terminated"),
    ("", {"is_reattached": True}, 0, "ReadStatus"),
    ("", {"is_reattached": True, "status": (0, "idle"), "audited": 1}, 1, "its echo until 2"),
    ("0 running answer", {"status": (90, "running", 30), "audited": 90}, 90, "its echo until 150"),
    ("", {"status": (90, "running", 30), "audited": 90}, 90, "ReadEarlier"),
    ("", {"status": (90, "running", 30), "audited": 90, "has_earlier": True}, 90, "ReadTasks"),
    ("-9 answer idle", {"status": (90, "running", 30), "audited": 90, "tasks": (90, task(-99))}, 90, "NeverArrived"),
    ("-9 answer idle", {"status": (90, "running", 30), "audited": 90, "tasks": (90, task(-99, -50))}, 90, "its echo until 150"),
    ("-9 answer idle", {"status": (90, "running", 30), "audited": 90, "tasks": (90, task(-99, -50), task(-98))}, 90, "NeverArrived"),
    ("", {"status": (30, "running"), "audited": 30}, 30, "its echo until 90"),
    ("0 running answer", {"is_reattached": True, "audited": 1}, 1, "its echo until 2"),
    ("0 running | 5 answer idle", {}, 5, "its echo until 6"),
    ("0 running | 5 answer idle", {}, 6, "ReadHistory"),
    ("0 running | 5 answer idle running", {}, 6, "its echo until 35"),
    ("5 terminated", {}, 5, "ReadHistory"),
    ("5 terminated+", {}, 5, "terminated"),
    ("5 interrupt running message", {"status": (70, "running"), "audited": 70}, 70, "its echo until 80"),
    ("5 interrupt running message", {"status": (70, "running"), "audited": 70}, 80, "ReadHistory"),
    ("5 interrupt running message", {"audited": 80}, 80, "interrupted"),
    ("-5 interrupt~", {"status": (90, "idle", 30), "audited": 90}, 90, "NeverArrived"),
    ("-5 interrupt~", {"status": (90, "idle", 30), "audited": 90, "is_accepted": True}, 90, "interrupted"),
    ("5 interrupt", {"status": (66, "idle", 6), "audited": 66}, 66, "interrupted"),
    ("0 running | 1 custom blocked", ALWAYS, 1, "ReadHistory"),
    ("0 running | 1 custom blocked+", ALWAYS, 1, "requires_action call-1 shared"),
    ("0 running | 1 gap custom blocked+", {"gap": 1, "audited": 2}, 2, "history until 3"),
    ("-99 running~ custom~ blocked~", {"gap": 0, "audited": 0}, 0, "ReadStatus"),
    ("0 running | 1 custom failed+", {"audited": 5}, 5, "its echo until 8"),
    ("0 running | 1 worker blocked", {}, 1, "a self-hosted worker until 31"),
]

# fmt: on
WINDOWS = [
    # Events; the index of the turn's first event; the index after each run; each run's cause.
    (PLAIN, 0, [9], ["input", None]),
    ("0 answer idle running echo", 7, [], ["input"]),
    ("0 answer idle echo", 7, [], ["input"]),
    ("0 running answer echo", 5, [], ["input"]),
    ("0 child running echo", 2, [], ["input"]),
    (f"{PLAIN} running answer message", 0, [9], ["input", "wake-up"]),
    (f"{PLAIN} running idle", 0, [9, 13], ["input", "wake-up", None]),
    (f"{PLAIN} running session_idle", 0, [9, 12], ["input", "wake-up", None]),
    (f"{PLAIN} terminated", 0, [9, 10], ["input", "input", None]),
    (f"{PLAIN} thread_idle", 0, [9], ["input", None]),
    (f"0 idle | {BEGIN}", 3, [], ["input"]),
]
ROWS = [*ENDINGS, *REQUESTS, *SILENCE, *TASKS, *HELD_BACK, *WHOLENESS, *SHARING, *CALLS, *NO_ECHO]


@pytest.mark.parametrize(("events", "facts", "now", "step"), ROWS, ids=range(len(ROWS)))
def test_the_next_step(events, facts, now, step):
    assert decide(facts_of(events, **facts), now) == step


@pytest.mark.parametrize(("events", "lead", "stops", "causes"), WINDOWS)
def test_events_fall_into_runs(events, lead, stops, causes):
    window = facts_of(events).window
    assert (window.start.lead, [run.stop for run in window.runs[:-1]]) == (lead, stops)
    assert [run.cause for run in window.runs] == causes


@pytest.mark.parametrize(
    ("events", "spans", "follow_ups", "is_plain"),
    [
        ("answer", True, 0, True),
        ("no_end", True, 0, False),
        ("no_output", False, 0, False),
        ("answer running answer", True, 1, False),
        ("remark_and_tool answer", False, 0, True),
        ("bare_answer bare_answer", False, 1, False),
        ("two_remarks", True, 0, True),
        ("answer idle running bare_call", False, 1, False),
        ("tool bare_call bare_answer", False, 1, False),
        ("answer idle running message running answer", True, 0, True),
        ("answer idle child child_idle idle", True, 0, True),
        ("answer idle terminated", True, 0, True),
    ],
)
def test_model_requests_are_counted(events, spans, follow_ups, is_plain):
    requests = facts_of(f"{BEGIN} | 1 {events}", spans=spans).window.requests
    assert (len(requests.follow_ups), requests.is_plain) == (follow_ups, is_plain)


def test_a_result_closes_its_call():
    assert facts_of(f"{BEGIN} | 1 worker worker result").window.answered == {"call-2"}


def test_a_reading_from_the_same_tick_of_the_clock_is_placed_by_order():
    facts = facts_of(STARTED, **read(2, "idle"))
    facts.status = replace(facts.status, read=Moment(2, 0))
    assert decide(facts, 2) == "ReadStatus"


def test_the_rule_changes_no_fact():
    for events, given, now, _ in ROWS:
        facts = facts_of(events, **given)
        before = copy.deepcopy([facts.window.runs, facts.status, facts.tasks, facts.passed])
        assert next_step(facts, now) == next_step(facts, now)
        assert [facts.window.runs, facts.status, facts.tasks, facts.passed] == before


def test_an_audit_is_asked_for_from_when_it_became_due():
    step = next_step(facts_of(f"{BEGIN} | 1 idle", audited=3), 9)
    assert (type(step), step.since) == (ReadHistory, 5)


@pytest.mark.parametrize(
    ("events", "facts", "may_move"),
    [
        (QUEUED, {"heard": 1}, True),
        (QUEUED, {"heard": 9}, False),
        (QUEUED, {"began": 900}, False),
        ("0 running message | 1 answer echo", {}, False),
        (STORED, {}, False),
        ("0 running message", {}, False),
    ],
)
def test_a_stream_holds_back_while_the_echo_may_be_in_the_wrong_place(events, facts, may_move):
    assert facts_of(events, **facts).may_echo_move is may_move
