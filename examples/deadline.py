"""Give a session's tasks some seconds (the first argument), and then cancel whatever is left."""

import os
import sys

from ark_tasks import ArkTasks, WaitTimeoutError

with ArkTasks() as client:
    session = client.session(os.environ["SESSION_ID"])
    try:
        for task in session.as_completed(timeout=float(sys.argv[1]) if sys.argv[1:] else 600):
            print(task.task_id, task.state)
    except WaitTimeoutError:
        for result in session.cancel_all(timeout=60):
            # A refused task, such as a video under way, runs on and is billed.
            print(result.task_id, result.outcome, result.message or result.error or "")
