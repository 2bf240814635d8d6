"""The `xpdeval` command. It only translates: all of the work is the library's."""

from __future__ import annotations

import atexit
import gc
import io
import os
import signal
import sys
import threading
import warnings
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from typing import Any

from xpdeval.cli.parser import attached, build_parser, flags_for
from xpdeval.cli.terminal import printable

_BAD_INPUT = 2
_INTERRUPTED = 130
_PIPE_CLOSED = 141
_OBJECTS_BETWEEN_COLLECTIONS = 50_000


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command, and return its exit status."""
    if argv is None:
        # The process is ours. Searching the imported libraries for cycles would take a tenth of it.
        gc.set_threshold(_OBJECTS_BETWEEN_COLLECTIONS)
        atexit.register(gc.freeze)
    for stream in (sys.stdout, sys.stderr):
        if isinstance(stream, io.TextIOWrapper):
            stream.reconfigure(errors="backslashreplace")
    try:
        with warnings.catch_warnings(), _terminated_as_interrupted():
            warnings.showwarning = _show_warning
            arguments = build_parser().parse_args(attached(sys.argv[1:] if argv is None else argv))
            arguments.run(arguments)
            sys.stdout.flush()
    except BrokenPipeError:
        # Python flushes once more on its way out, which must not complain either.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        return _PIPE_CLOSED
    except (ValueError, OSError, ImportError, MemoryError) as error:
        print(f"xpdeval: error: {printable(_message(error))}", file=sys.stderr)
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


def _show_warning(message: Warning | str, *_: Any, **__: Any) -> None:
    print(f"xpdeval: warning: {printable(str(message))}", file=sys.stderr)


@contextmanager
def _terminated_as_interrupted() -> Iterator[None]:
    """A job that is cancelled or hung up on removes its unfinished output, as on Ctrl-C."""
    if threading.current_thread() is not threading.main_thread():
        yield
        return
    endings = [getattr(signal, name) for name in ("SIGTERM", "SIGHUP") if hasattr(signal, name)]
    # Under nohup a hang-up is ignored, and stays so.
    previous = {
        ending: signal.signal(ending, signal.default_int_handler)
        for ending in endings
        if signal.getsignal(ending) != signal.SIG_IGN
    }
    try:
        yield
    finally:
        for ending, handler in previous.items():
            signal.signal(ending, handler)
