"""Compiling loops with numba: once for all workers, and also where curate is installed read-only."""

from collections.abc import Callable
from typing import Any

import numba
from filelock import FileLock
from numba.core.compiler_lock import global_compiler_lock


def kernel(signature: str | None = None, **options: Any) -> Callable[[Callable[..., Any]], Any]:
    """`numba.njit` with a cache that one process fills while the others wait for it."""

    def decorate(function: Callable[..., Any]) -> Any:
        try:
            compiled = numba.njit(cache=True, nogil=True, **options)(function)
        except RuntimeError:  # Neither the package's folder nor the user's cache folder can be written.
            compiled = numba.njit(nogil=True, **options)(function)
        else:
            compiled.compile = _in_turn(compiled, f"{compiled.stats.cache_path}/{function.__name__}.lock")
        if signature:
            compiled.compile(signature)
            compiled.disable_compile()
        return compiled

    return decorate


def _in_turn(compiled: Any, lock_file: str) -> Callable[[Any], Any]:
    load_or_compile = compiled.compile

    def compile_alone(signature: Any) -> Any:
        with global_compiler_lock:  # Always before the file's lock, or two threads could wait for each other.
            compiled.targetctx.refresh()  # Most of the time of loading, which workers need not queue for.
            with FileLock(lock_file, is_singleton=True):
                return load_or_compile(signature)

    return compile_alone
