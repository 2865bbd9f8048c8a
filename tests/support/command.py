"""Running the `turnwire` command as a user does: in a process of its own."""

import os
import re
import select
import subprocess
import sys
import time

TURNWIRE = (sys.executable, "-m", "turnwire")


def run(*arguments, input=b"", env=None, program=TURNWIRE):
    """Run to the end. The output is decoded here, so that no carriage return is hidden."""
    done = subprocess.run(
        [*program, *arguments],
        input=input.encode() if isinstance(input, str) else input,
        capture_output=True,
        env={**os.environ, "PYTHONIOENCODING": "utf-8", **(env or {})},
        timeout=100,
    )
    done.stdout, done.stderr = done.stdout.decode(), done.stderr.decode()
    return done


def start(*arguments):
    pipe = subprocess.PIPE
    return subprocess.Popen(
        [*TURNWIRE, *arguments], stdin=subprocess.DEVNULL, stdout=pipe, stderr=pipe
    )


def complaint(done, status=1):
    """Return what a failed command said, which must be one line."""
    assert done.returncode == status, done.stderr
    assert re.fullmatch(r"turnwire: (?!Unexpected)[^\n]+\n", done.stderr), done.stderr
    return done.stderr


class Terminal:
    """The command on a pseudo-terminal that controls it, so that a typed Ctrl-C is a signal."""

    _LOGIN = "import os, sys; os.login_tty(os.dup(0)); os.execv(sys.argv[1], sys.argv[1:])"

    def __init__(self, *arguments, program=TURNWIRE):
        self._keyboard, theirs = os.openpty()
        self._process = subprocess.Popen(
            [sys.executable, "-c", self._LOGIN, *program, *arguments],
            stdin=theirs,
            env={**os.environ, "TERM": "xterm", "PYTHONIOENCODING": "utf-8", "NO_COLOR": ""},
        )
        os.close(theirs)
        self.screen = b""
        self._seen = 0

    def __enter__(self):
        return self

    def __exit__(self, *exception):
        self._process.kill()
        self._process.wait()
        os.close(self._keyboard)

    def type(self, keys):
        os.write(self._keyboard, keys.encode() if isinstance(keys, str) else keys)

    def expect(self, text):
        deadline = time.monotonic() + 60
        while (found := self.screen.find(text.encode(), self._seen)) < 0:
            assert time.monotonic() < deadline and self._read(), (text, self.screen)
        self._seen = found + len(text.encode())

    def say(self, line):
        self.expect("> ")
        self.type(line + "\r")

    def leave(self):
        self.expect("> ")
        self.type("\x04")
        return self.wait()

    def wait(self):
        while self._read():
            pass
        assert b"Traceback" not in self.screen
        return self._process.wait(10)

    def _read(self):
        try:
            ready = select.select([self._keyboard], [], [], 60)[0]
            data = os.read(self._keyboard, 4096) if ready else b""
        except OSError:  # how Linux says that the other side has closed
            return False
        self.screen += data
        return bool(data)
