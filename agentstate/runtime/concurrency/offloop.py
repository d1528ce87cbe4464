import asyncio
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from functools import wraps
from typing import ParamSpec, TypeVar

P = ParamSpec("P")
T = TypeVar("T")


def off_loop(function: Callable[P, T]) -> Callable[P, T]:
    """Let async code call this function: the ORM refuses a thread that has an event loop."""

    @wraps(function)
    def called(*args: P.args, **kwargs: P.kwargs) -> T:
        if asyncio._get_running_loop() is None:
            return function(*args, **kwargs)
        with ThreadPoolExecutor(1) as thread:
            return thread.submit(function, *args, **kwargs).result()

    return called
