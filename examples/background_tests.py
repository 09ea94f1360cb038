"""Have the agent run the tests in the background, and exit with their exit code."""

import os
import sys

from ark_tasks import ArkTasks

with ArkTasks() as client:
    session = client.session(os.environ["SESSION_ID"])
    turn = session.run_turn("Run pytest in the background, then sum up the result.", timeout=1800)

print(turn.text)
if turn.outcome != "end_turn" or not turn.tasks:
    sys.exit(f"The tests did not run as a task. The turn ended as {turn.outcome}.")

# A task can be `succeeded` while its command failed, and the exit code may not be reported.
task = turn.tasks[-1]
exit_code = task.result.meta_info.exit_code if task.result else None
print(f"{task.task_id} {task.state}, exit code {exit_code}")
sys.exit(exit_code or (0 if task.succeeded and exit_code == 0 else 1))
