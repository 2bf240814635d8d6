"""One BLAS thread while we compute.

Our matrix products are many and small. A second thread does not speed them up, and it spins
between them, which costs a core for each thread. Parallel work is left to Dask.
"""

from __future__ import annotations

import functools
import threading
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager

from threadpoolctl import LibController, ThreadpoolController

# The limit is the whole process's, so the first caller sets it and the last one lifts it.
_lock, _limit = threading.Lock(), ExitStack()
_callers = 0


@functools.cache
def _libraries() -> list[LibController]:
    """Finding them takes longer than scoring a candidate."""
    import scipy.linalg  # noqa: F401  SciPy has its own BLAS, and only a loaded one is limited.

    return ThreadpoolController().select(user_api="blas").lib_controllers


@contextmanager
def one_blas_thread() -> Iterator[None]:
    global _callers
    with _lock:
        for library in () if _callers else _libraries():
            if (threads := library.get_num_threads()) != 1:
                _limit.callback(library.set_num_threads, threads)
                library.set_num_threads(1)
        _callers += 1
    try:
        yield
    finally:
        with _lock:
            _callers -= 1
            if not _callers:
                _limit.close()
