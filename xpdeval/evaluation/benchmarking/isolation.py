"""Calling a method in a process of its own, so that a crash or a hang costs one trial.

`multiprocessing` will not do: it imports the user's script again, and a Dask worker may not use it.
"""

from __future__ import annotations

import contextlib
import os
import pickle
import queue
import signal
import subprocess
import sys
import threading
from collections.abc import Callable
from typing import IO, Any

import cloudpickle

_SERVE = f"import sys; sys.path[:] = sys.argv[1:]; from {__name__} import serve; serve()"


class Lost(Exception):
    """The process gave no answer."""


class TimedOut(Lost):
    """It was still at work when its time ran out."""


class Isolated:
    """The process starts at the first call, and again after one that lost it."""

    def __init__(self) -> None:
        self._process: subprocess.Popen[bytes] | None = None
        self._answers: queue.SimpleQueue[tuple[Any] | None] = queue.SimpleQueue()

    def call(self, job: Callable[[], Any], timeout: float | None) -> Any:
        """The time runs from when the job has been unpickled, and its modules imported."""
        pipe = self._started()
        try:
            pickle.dump(cloudpickle.dumps(job), pipe)
            pipe.flush()
            answer = self._answers.get() and self._answers.get(timeout=timeout)
        except BrokenPipeError:
            answer = None
        except queue.Empty:
            self.close()
            raise TimedOut(f"its {timeout:g} s ran out") from None
        if answer is None:
            raise Lost(f"its process ended with code {self.close()}")
        return answer[0]

    def _started(self) -> IO[bytes]:
        if self._process is None:
            pipes: dict[str, Any] = dict.fromkeys(("stdin", "stdout"), subprocess.PIPE)
            command = [sys.executable, "-c", _SERVE, *map(str, sys.path)]
            self._process = subprocess.Popen(command, **pipes, start_new_session=True)
            self._answers = _listening(self._process.stdout)
        assert self._process.stdin
        return self._process.stdin

    def close(self) -> int | None:
        """End the process and any that it started. Returns its exit code."""
        process, self._process = self._process, None
        if process is None or process.stdin is None:
            return None
        _kill(process.pid)
        with contextlib.suppress(BrokenPipeError):
            process.stdin.close()
        return process.wait()


def _kill(leader: int) -> None:
    with contextlib.suppress(OSError):  # It has ended already.
        if hasattr(os, "killpg"):
            os.killpg(leader, signal.SIGKILL)
        else:
            os.kill(leader, signal.SIGTERM)


def _listening(
    pipe: Any, at_end: Callable[[], None] = lambda: None
) -> queue.SimpleQueue[tuple[Any] | None]:
    """What comes down the pipe, each in a tuple, and then None."""
    messages: queue.SimpleQueue[tuple[Any] | None] = queue.SimpleQueue()

    def listen() -> None:
        with pipe, contextlib.suppress(EOFError, pickle.UnpicklingError):
            while True:
                messages.put((pickle.load(pipe),))
        messages.put(None)
        at_end()

    threading.Thread(target=listen, daemon=True).start()
    return messages


def serve() -> None:
    """Run jobs until the caller is gone. What they print goes to stderr."""
    answers, requests = os.fdopen(os.dup(1), "wb"), os.fdopen(os.dup(0), "rb")
    os.dup2(2, 1)
    # A job that asks for input must not eat the next one.
    os.dup2(os.open(os.devnull, os.O_RDONLY), 0)
    jobs = _listening(requests, lambda: _kill(os.getpid()))

    def send(answer: Any) -> None:
        sys.stdout.flush()
        pickle.dump(answer, answers)
        answers.flush()

    while message := jobs.get():
        job = pickle.loads(message[0])
        send("ready")
        send(job())
