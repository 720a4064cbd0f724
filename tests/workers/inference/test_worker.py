import signal
import subprocess
import sys
from collections import Counter

import pytest
import torch

from cutlayer.service.ops.status import ServiceStatus
from cutlayer.service.redis import keyspace
from tests.support.releases import HUNGRY, POISON, RAISE, SLEEP, Direct, rows
from tests.support.service import family, until


def marked(mark, seconds=0, tag=0):
    return [[mark, seconds, tag, 0, 0, 0]]


def runs(path, mark):
    """The process, the batch's size and the tag, for each time that a row with this mark went through the head."""
    lines = [line.split() for line in path.read_text().splitlines()] if path.exists() else []
    return [(int(pid), int(size), float(tag)) for pid, size, seen, tag in lines if float(seen) == mark]


def test_a_bad_row_or_a_lack_of_memory_fails_nobody_else(make_service, float_release, tmp_path):
    service = make_service()
    service.start("web")
    sent = [rows(2, 1), marked(RAISE), rows(3, 2), [[3e38] * 6], marked(HUNGRY) * 9, rows(1, 3)]
    ids = [service.submit(service.version, each).json()["id"] for each in sent]
    service.start("standin")
    jobs = [service.ended(job) for job in ids]
    assert [job["status"] == "failed" for job in jobs] == [False, True, False, True, False, False]
    assert "ValueError" in jobs[1]["error"]
    assert "6002.0" not in jobs[1]["error"] + service.log.read_text()
    for index in (0, 2, 4, 5):
        Direct(float_release).check(sent[index], jobs[index]["results"])


def test_a_poison_job_fails_alone_after_three_deaths(make_service, tmp_path):
    service, path = make_service(lease_seconds=1.5, batch_rows="m=8"), tmp_path / "runs"
    service.start("web")
    ids = [service.submit(service.version, each).json()["id"] for each in (rows(1), marked(POISON), rows(1, 1))]
    while service.jobs.depths()["default"].unfinished:
        worker = service.start("standin", wait=False, STANDIN_RUNS=str(path))
        until(lambda: worker.poll() or not service.jobs.depths()["default"].unfinished)  # noqa: B023
    assert [service.ended(job)["status"] for job in ids] == ["succeeded", "failed", "succeeded"]
    assert [size for _, size, _ in runs(path, POISON)] == [3, 1, 1, 1]


def test_leases_outlast_a_slow_head_and_return_from_a_dead_or_paused_worker(make_service, tmp_path):
    service, path = make_service(lease_seconds=2), tmp_path / "runs"
    service.start("web")
    workers = {(each := service.start("standin", wait=False, STANDIN_RUNS=str(path))).pid: each for _ in range(2)}
    until(lambda: len(service.workers()) == 2)

    assert service.submit(service.version, marked(SLEEP, 5), wait=25).json()["status"] == "succeeded"
    assert len(runs(path, SLEEP)) == 1

    job = service.submit(service.version, marked(SLEEP, 1)).json()
    paused = workers[until(lambda: runs(path, SLEEP)[1:], every=0.01)[0][0]]
    service.kill(paused, signal.SIGSTOP)
    first = service.ended(job["id"])
    service.kill(paused, signal.SIGCONT)
    until(lambda: sum(job["id"] in line and '"ran"' in line for line in service.log.read_text().splitlines()) == 2)
    assert service.ended(job["id"]) == first

    job = service.submit(service.version, marked(SLEEP, 1)).json()
    service.kill(workers[until(lambda: runs(path, SLEEP)[3:], every=0.01)[0][0]])
    assert service.ended(job["id"])["status"] == "succeeded"
    assert service.jobs.totals()["m", 1]["succeeded"] == 3


def test_sigterm_under_load_loses_nothing_and_runs_nothing_twice(make_service, tmp_path):
    service, path = make_service(batch_rows="m=250"), tmp_path / "runs"
    service.start("web")
    ids = [service.submit(service.version, marked(SLEEP, 0.1, tag) * 100).json()["id"] for tag in range(60)]
    for _ in range(2):
        before = len(runs(path, SLEEP))
        worker = service.start("standin", wait=False, STANDIN_RUNS=str(path))
        until(lambda: len(runs(path, SLEEP)) > before + 400, every=0.01)  # noqa: B023
        service.kill(worker, signal.SIGTERM)
        assert worker.wait(30) == 0
        assert service.redis.zcard(keyspace.LEASES) == 0
        assert service.jobs.depths()["default"].unfinished
    service.start("standin", STANDIN_RUNS=str(path))
    assert {service.ended(job)["status"] for job in ids} == {"succeeded"}
    assert Counter(tag for _, _, tag in runs(path, SLEEP)) == dict.fromkeys(range(60), 100)


def test_a_hanging_job_gets_its_run_time_once_in_all_and_fails_alone(make_service, tmp_path):
    service, path = make_service(run_seconds=2, lease_seconds=600, batch_rows="m=8"), tmp_path / "runs"
    service.start("web")
    ids = [service.submit(service.version, each).json()["id"] for each in (rows(1), marked(SLEEP, 600), rows(1, 1))]
    for _ in range(2):
        assert service.start("standin", wait=False, STANDIN_RUNS=str(path)).wait(60) == 70
    assert "stopped after 1 s" in service.ended(ids[1])["error"]
    assert [size for _, size, _ in runs(path, SLEEP)] == [3, 1]

    service.start("standin", STANDIN_RUNS=str(path), CUTLAYER_RUN_SECONDS="600")
    assert [service.ended(job)["status"] for job in ids] == ["succeeded", "failed", "succeeded"]


def test_a_long_batch_holds_up_no_other_job_and_a_large_job_comes_back_whole(make_service, float_release, tmp_path):
    service, path = make_service(batch_rows="m=7"), tmp_path / "runs"
    service.start("web")
    worker = service.start("standin", STANDIN_RUNS=str(path))
    slow = service.submit(service.version, marked(SLEEP, 600)).json()
    until(lambda: runs(path, SLEEP))
    job = service.submit(service.version, rows(100), wait=25, priority="bulk").json()
    Direct(float_release).check(rows(100), job["results"])
    assert service.call("GET", f"/v1/jobs/{slow['id']}").json()["status"] == "running"
    service.kill(worker)


def test_workers_serve_only_their_pools_and_status_names_a_pool_without_one(make_service, other_release):
    service = make_service()
    heavy = service.publish(other_release, "heavy", pool="gpu")
    service.start("up")
    job = service.submit(heavy, rows(1), "heavy").json()
    assert service.submit(service.version, rows(1), wait=25).json()["status"] == "succeeded"
    depth = service.call("GET", "/v1/pools/gpu").json()
    assert depth["unfinished"] == 1
    assert depth["oldest_seconds"] > 0
    assert 'cutlayer_jobs_unfinished{pool="gpu"} 1.0' in service.call("GET", "/metrics").data.decode()
    assert 'Pool "gpu" has 1 unfinished jobs and no worker' in service.cli("status")
    service.start("worker", "--pool", "gpu", "--pool", "spare")
    assert service.ended(job["id"])["status"] == "succeeded"
    assert ServiceStatus.read(service.redis, service.settings).problems == []
    assert service.call("GET", "/v1/pools/gpu").json() == {"unfinished": 0, "oldest_seconds": 0, "demand": 1}


def test_celery_carries_the_wake_up_task_and_answers_inspection(live):
    assert live.submit(live.version, rows(1), wait=25).status == 200
    command = [sys.executable, "-m", "celery", "-A", "cutlayer.workers", "inspect", "stats", "--json", "-t", "3"]
    assert '"cutlayer.drain": ' in subprocess.run(command, env=live.env, capture_output=True, text=True).stdout


def test_a_missing_gpu_is_an_error(live):
    missing = f"cuda:{torch.cuda.device_count()}"
    assert f'"{missing}" was asked for' in live.cli("worker", "--device", missing, check=False)


@pytest.mark.parametrize("variable", ["CUTLAYER_MAX_ROWS", "CUTLAYER_LOG_LEVEL", "REDIS_URL"])
def test_a_bad_setting_is_named(live, variable):
    assert variable in live.cli("status", check=False, **{variable: "many"})


def test_a_cpu_worker_runs_built_in_and_exported_heads_without_loading_torch(make_service, packaged_release):
    service = make_service()
    versions = {"m": service.version, "packaged": service.publish(packaged_release, "packaged")}
    service.start("web")
    worker = service.start("worker")
    for name, version in versions.items():
        assert service.submit(version, rows(1), name, wait=25).json()["status"] == "succeeded"
    loaded = {region.path for process in family(worker) for region in process.memory_maps()}
    assert any("onnxruntime" in path for path in loaded)
    assert not any("libtorch" in path for path in loaded)
