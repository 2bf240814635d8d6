"""The `xpdeval` command. It only translates: all of the work is the library's."""

from __future__ import annotations

import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager

from xpdeval._text import one_line
from xpdeval.cli.parser import attached, build_parser, flags_for

_BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), _terminated_as_interrupted():
            warnings.showwarning = lambda message, *_, **__: _say("warning", str(message))
            arguments = build_parser().parse_args(attached(sys.argv[1:] if argv is None else argv))
            arguments.run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out, which must not complain either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        _say("error", _message(error))
        return _BAD_INPUT
    except KeyboardInterrupt:
        print("xpdeval: interrupted", file=sys.stderr, flush=True)
        if argv is None and threading.active_count() > 1:
            # Files are already cleaned up, and a normal exit would wait for running solves.
            os._exit(_INTERRUPTED)
        return _INTERRUPTED
    return 0


def _message(error: Exception) -> str:
    if isinstance(error, OSError) and error.filename:
        return f"{error.filename}: {error.strerror}."
    message = str(error) or type(error).__name__
    flags = flags_for(message)
    return f"{message}\nOn the command line: {', '.join(flags)}" if flags else message


def _say(kind: str, message: str) -> None:
    """Without the control characters by which a name from a file could drive the terminal."""
    print(f"xpdeval: {kind}: " + "\n".join(map(one_line, message.split("\n"))), file=sys.stderr)


@contextmanager
def _terminated_as_interrupted() -> Iterator[None]:
    """A job that is cancelled or hung up on removes its unfinished output, as on Ctrl-C."""
    names = ("SIGTERM", "SIGHUP") if threading.current_thread() is threading.main_thread() else ()
    # Under nohup a hang-up is ignored, and stays so.
    previous = {
        ending: signal.signal(ending, signal.default_int_handler)
        for ending in signal.Signals
        if ending.name in names and signal.getsignal(ending) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for ending, handler in previous.items():
            signal.signal(ending, handler)
