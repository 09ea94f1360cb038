import os

from ark_tasks import ArkTasks

with ArkTasks() as client:  # reads ARK_API_KEY
    session = client.session(os.environ["SESSION_ID"])
    turn = session.run_turn("Run the tests in the background and sum up", timeout=900)
    print(turn.outcome, turn.text)
    print([(task.task_id, task.state.value) for task in turn.tasks])
