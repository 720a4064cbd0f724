import os
import signal
import socket

import psutil
import pytest

from tests.support.network import OutsideRedis
from tests.support.releases import rows
from tests.support.service import Service, alive, family, until


@pytest.mark.parametrize("stop", ["Ctrl-C", "SIGTERM"])
def test_up_listens_on_loopback_revives_its_roles_and_leaves_nothing_behind(tmp_path, coded_release, stop):
    with Service(tmp_path, hold_redis=False) as service:
        service.cli("publish", coded_release[0], "--name", "c")
        key = service.cli("keys", "create", "k", "--json")
        up = service.start("up", wait=False)
        model = service.client(key=key["key"], publisher=key["publisher"], timeout=60).model("c")
        assert model.predict(coded_release[1][0]).label == coded_release[2][0]
        listening = {c.laddr.ip for p in family(up) for c in p.net_connections() if c.status == psutil.CONN_LISTEN}
        assert listening == {"127.0.0.1"}
        assert "Cannot listen" in service.cli("web", check=False)
        started = family(up)
        assert service.redis_pid() in [process.pid for process in started]
        if stop == "SIGTERM":
            for child in started[0].children():
                child.kill()
            assert model.predict(coded_release[1][0]).label == coded_release[2][0]
            started += family(up)
            up.terminate()
        else:
            service.kill(up, signal.SIGINT)
        assert up.wait(60) == 0
        until(lambda: not any(map(alive, started)), 5)
        assert "Traceback" not in service.log.read_text() or stop == "SIGTERM"
        socket.create_server(("127.0.0.1", service.port)).close()


def test_the_procfile_runs_under_honcho(make_service, tmp_path, receiver):
    with OutsideRedis(tmp_path / "redis") as outside:
        service = make_service(outside.url, host="127.0.0.1")
        honcho = service.spawn("honcho", "start")
        until(service.ready)
        service.submit(service.version, rows(1), webhook_url=receiver.url)
        assert until(lambda: receiver.received)[0].job["status"] == "succeeded"
        started = family(honcho)
        os.kill(honcho.pid, signal.SIGINT)
        until(lambda: not any(map(alive, started)))
        assert not (service.settings.home_path / "redis").exists()
