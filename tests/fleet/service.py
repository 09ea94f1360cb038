"""The fake in a process of its own. It prints its URL, then its state for each line it reads."""

import hashlib
import json
import sys

from ark_tasks.testing import FakeArk, FakeSession, StartTask

HISTORY_LAG = 2


def video_of(prompt):
    return hashlib.shake_128(prompt.encode()).digest(300_000)


class Studio(FakeArk):
    def __init__(self):
        super().__init__(agent=self.script)
        self.most_at_once = 0

    def script(self, prompt):
        busy = sum(remote.status == "running" for remote in self.sessions.values())
        self.most_at_once = max(self.most_at_once, busy)
        if "forbidden" in prompt:
            self.fail(400, on="create_session")  # The next job gets an error that no retry cures.
            return ["I cannot make that."]
        states = ["running"] if "endless" in prompt else [("running", 3), "succeeded"]
        task = StartTask("video_generate", states=states, video=video_of(prompt), then=["Done."])
        return [task, "Started."]

    def state(self):
        remotes = self.sessions.values()
        inputs = [(remote, sent) for remote in remotes for sent in remote.inputs]
        works = [r.work_of(sent["id"]) for r, sent in inputs if sent["type"] == "user.message"]
        prompts = [text for remote in remotes for text in remote.messages]
        return {
            "sessions": len(remotes),
            "messages": prompts,
            "tokens": {
                prompt: [work.input_tokens, work.output_tokens]
                for prompt, work in zip(prompts, works, strict=True)
            },
            "tasks": sorted(task.state for remote in remotes for task in remote.tasks),
            "interrupts": sum(sent["type"] == "user.interrupt" for _, sent in inputs),
            "open_streams": sum(remote.open_streams for remote in remotes),
            "streams": sum(not request.throttled for request in self.requests_to("stream")),
            "requests": len(self.requests),
            "throttled": sum(request.throttled for request in self.requests),
            "most_at_once": self.most_at_once,
        }


def main(requests_per_second):
    FakeSession.history_lag = HISTORY_LAG
    fake = Studio()
    fake.limit_rate(requests_per_second)
    with fake.serve() as url:
        print(url, flush=True)
        for _ in sys.stdin:
            with fake.clock.lock:
                print(json.dumps(fake.state()), flush=True)


if __name__ == "__main__":
    main(int(sys.argv[1]))
