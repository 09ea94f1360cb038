"""The Bumblehive example against a scripted chat server. `make test-peers` runs this."""

import json
import os
import subprocess
import sys
import threading
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

from tests.support import ROOT


def chat_server(task_id, conversations):
    calls = [
        ("look_up", {"word": "ark"}),
        ("build_report", {"seconds": 0}),
        ("build_report", {"seconds": 1}),
        ("crawl", {"site": "docs"}),
        ("watch_task", {"task_id": task_id}),
        ("delegate", {"request": "SUB: count the stars"}),
        ("ask_user", {"question": "Which colour?"}),
        ("list_jobs", {}),
    ]
    failures = [400]

    class Chat(BaseHTTPRequestHandler):
        def log_message(self, *args):
            pass

        def do_POST(self):
            messages = json.loads(self.rfile.read(int(self.headers["Content-Length"])))["messages"]
            status, reply, last = 200, {"content": "Noted."}, str(messages[-1]["content"])
            if len(messages) <= 2 and "SUB:" in last:
                reply = {"content": "42 stars"}
            elif len(messages) <= 2:
                functions = [{"name": name, "arguments": json.dumps(args)} for name, args in calls]
                tools = [
                    {"id": f"c{n}", "type": "function", "function": f}
                    for n, f in enumerate(functions)
                ]
                reply = {"content": None, "tool_calls": tools}
            elif "128 passed" in last and failures:
                status = failures.pop()
            else:
                conversations.append(messages)
            choice = {
                "index": 0,
                "finish_reason": "stop",
                "message": {"role": "assistant", **reply},
            }
            body = json.dumps({"id": "1", "model": "m", "choices": [choice]}).encode()
            self.send_response(status)
            self.send_header("Content-Type", "application/json")
            self.send_header("Content-Length", str(len(body)))
            self.end_headers()
            self.wfile.write(body)

    return ThreadingHTTPServer(("127.0.0.1", 0), Chat)


def test_each_result_reaches_the_conversation_once_despite_a_failed_round(
    served, remote, fake_ark, tmp_path
):
    task, conversations = remote.add_task(output="128 passed"), []

    def end_once_the_rest_is_in():
        if conversations and str(conversations[-1]).count("background job finished") == 4:
            task.set_state("succeeded")
        else:
            fake_ark.clock.call_later(0.1, end_once_the_rest_is_in)

    end_once_the_rest_is_in()
    with chat_server(task.task_id, conversations) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        env = {"CHAT_BASE_URL": f"http://127.0.0.1:{server.server_port}/v1", "CHAT_MODEL": "m"}
        env |= {"CHAT_API_KEY": "k", "ARK_API_KEY": "k", "ARK_BASE_URL": served}
        env |= {"SESSION_ID": remote.id, "HOME": str(tmp_path)}
        done = subprocess.run(
            [sys.executable, ROOT / "examples/bumblehive_jobs.py", "Do everything."],
            env=os.environ | env,
            input="blue\n",
            capture_output=True,
            text=True,
            timeout=90,
        )
        server.shutdown()
    assert done.returncode == 0, done.stderr
    assert done.stdout.count("round failed") == 1
    said = {
        role: " ".join(str(m["content"]) for m in conversations[-1] if m["role"] == role)
        for role in ("tool", "user")
    }
    assert [said["tool"].count(text) for text in ("ark: found", "report built")] == [1, 1]
    for late in ("report built", "docs: 12 pages", "128 passed", "42 stars", '"blue"'):
        assert said["user"].count(late) == 1, late
    assert not list(tmp_path.iterdir())
