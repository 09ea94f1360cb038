"""List, wait, cancel and follow on real Ark. Needs ARK_API_KEY and SESSION_ID. Spends tokens."""

import os

from ark_tasks import ArkTasks, SessionIdle

with ArkTasks() as client:
    session = client.session(os.environ["SESSION_ID"])

    for page in session.list_tasks(page_size=10).pages():
        print("page:", [task.task_id for task in page.items])

    turn = session.run_turn("Run `sleep 20` in the background.", wait_for_tasks=False, timeout=300)
    for task in turn.tasks:
        done = session.wait_for(task, timeout=300, on_update=lambda task: print(task.state))
        print("waited:", done.task_id, done.state)

    turn = session.run_turn("Run `sleep 600` in the background.", wait_for_tasks=False, timeout=300)
    for task in turn.tasks:
        print("cancel:", task.task_id, session.cancel_and_wait(task, timeout=60).outcome)

    with session.stream_events(timeout=300) as events:
        session.send_message("Say goodbye.")
        for event in events:
            print("event:", event.type)
            if isinstance(event, SessionIdle):
                break
