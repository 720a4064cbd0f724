"""Runs requests on greenlets that are used again.

Python maps memory for each new greenlet's frames and unmaps it at its end, which interrupts the server's other threads.
"""

import sys
from collections.abc import Callable
from typing import Any

import gevent
from gevent.hub import Waiter

MOST_IDLE = 512
_idle: "list[Waiter[Any]]" = []


def install() -> None:
    # granian has no setting for this. A version that spawns its requests elsewhere is left as it is.
    if runtime := sys.modules.get("granian.wsgi._impl._gevent"):
        vars(runtime)["_spawn"] = spawn


def spawn(function: Callable[..., object], *arguments: object) -> None:
    if _idle:
        waiter = _idle.pop()
    else:
        gevent.spawn_raw(_work, waiter := Waiter())
    gevent.get_hub().loop.run_callback(waiter.switch, (function, arguments))


def _work(waiter: "Waiter[Any]") -> None:
    while True:
        function, arguments = waiter.get()
        waiter.clear()
        function(*arguments)
        # An idle greenlet must not keep its last request alive.
        del function, arguments
        if len(_idle) >= MOST_IDLE:
            return
        _idle.append(waiter)
