"""Ways to run the command line: piped, pasted into a shell, and on a terminal."""

import contextlib
import json
import os
import pty
import select
import subprocess
import sys

HOSTILE = "[bold red]你好[/]\x1b]0;owned\x07\x9b2J\r\u202e"
COMMAND = [sys.executable, "-m", "ark_tasks"]
PIPES = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}


def active_in(shown):
    return [active for active in ("\x1b]", "\x07", "\x9b", "\u202e") if active in shown]


def cli(*args, code=0, stdin=b""):
    return _checked(subprocess.run([*COMMAND, *args], input=stdin, timeout=60, **PIPES), code)


def objects(*args, **options):
    return [json.loads(line) for line in cli(*args, "--json", **options)[0].splitlines()]


def next_command(err):
    return err.partition("go on")[2].partition(":\n  ")[2].strip()


def pasted(command, code=0):
    """Into another shell, in another folder, with the key but no other setting."""
    unset = ("ARK_BASE_URL", "SESSION_ID", "ARK_OUTPUTS_WAIT")
    env = {name: value for name, value in os.environ.items() if name not in unset}
    assert "--base-url http://127.0.0.1:" in command
    os.makedirs("elsewhere", exist_ok=True)
    options = {"env": env, "cwd": "elsewhere", "input": b"", "timeout": 60}
    return _checked(subprocess.run(["bash", "-c", command], **options, **PIPES), code)


def _checked(done, code):
    assert (done.returncode, b"Traceback" in done.stderr) == (code, False), done.stderr
    return done.stdout.decode(), done.stderr.decode()


class Terminal:
    """A command whose three standard streams are one pseudo-terminal of 80 columns."""

    def __init__(self, *args):
        self._ours, theirs = pty.openpty()
        env = os.environ | {"TERM": "xterm", "COLUMNS": "80", "LINES": "24"}
        streams = {"stdin": theirs, "stdout": theirs, "stderr": theirs}
        self.process = subprocess.Popen([*COMMAND, *args], env=env, **streams)
        os.close(theirs)
        self._shown = b""

    def __enter__(self):
        return self

    def __exit__(self, *exc_info):
        self.process.kill()
        self.process.wait()
        os.close(self._ours)

    def type(self, text):
        os.write(self._ours, text.encode())

    def read(self, until=None):
        """What has been shown since the last read, up to `until` or else the command's end."""
        with contextlib.suppress(OSError):  # How Linux reports the other end's close.
            while not (until and until.encode() in self._shown):
                assert select.select([self._ours], [], [], 30)[0], self._shown
                if not (piece := os.read(self._ours, 4096)):
                    break
                self._shown += piece
        shown, self._shown = self._shown.decode(), b""
        assert until is None or until in shown, shown
        return shown


def on_terminal(*args):
    with Terminal(*args) as terminal:
        return terminal.read()
