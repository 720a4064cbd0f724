import functools
import weakref
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import gevent
from gevent.event import Event
from granian.wsgi._impl import _gevent as runtime

from cutlayer.app import greenlets


def on_its_own_hub(test):
    """An app that another test made leaves its chores on the main thread's hub, where they would block for ever."""

    @functools.wraps(test)
    def run():
        with mock.patch.object(greenlets, "_idle", []), ThreadPoolExecutor(1) as thread:
            thread.submit(test).result()

    return run


@on_its_own_hub
def test_granian_runs_its_requests_on_the_same_greenlet():
    seen = []

    def application(*_):
        seen.append(gevent.getcurrent())
        return []

    with mock.patch.object(runtime, "_spawn"):
        greenlets.install()
        server = runtime.GeventWSGIApp(application, gevent.get_hub())
        for _ in range(3):
            server.on_request(mock.Mock(), {"wsgi.input": None})
            gevent.sleep(0.01)
    assert seen == [seen[0]] * 3


@on_its_own_hub
def test_waiting_requests_hold_up_no_other_and_leave_nothing_behind():
    class Request:
        pass

    answered, requests = Event(), weakref.WeakSet()

    def park(request):
        requests.add(request)
        answered.wait()

    for _ in range(2 * greenlets.MOST_IDLE):
        greenlets.spawn(park, Request())
    gevent.idle()
    assert len(requests) == 2 * greenlets.MOST_IDLE
    answered.set()
    gevent.idle()
    assert not requests
    assert len(greenlets._idle) == greenlets.MOST_IDLE
