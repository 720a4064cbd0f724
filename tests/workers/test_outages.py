from unittest import mock

import redis

from cutlayer.service.periodic import repeat
from cutlayer.service.queue.jobs import BatchLimits
from cutlayer.workers.inference.batch_loop import BatchLoop


def test_a_periodic_task_logs_each_new_cause_and_its_recovery_once(caplog):
    outcomes = [redis.ConnectionError("down")] * 3 + [redis.ReadOnlyError("replica")] * 2 + [None] * 2
    task = mock.Mock(side_effect=outcomes, __name__="sweep")
    repeat(task, lambda: task.call_count == len(outcomes))
    assert [message.split()[-1] for message in caplog.messages] == ["down", "replica", "again"]


def test_a_stopping_worker_does_not_sit_through_timeout_after_timeout():
    head_cache = mock.Mock(device="cpu", limits=lambda: BatchLimits({}, 0))
    batch_loop = BatchLoop(jobs := mock.Mock(), head_cache, ["default"])

    def frozen(*_, **__):
        batch_loop.stopping.set()
        raise redis.TimeoutError

    jobs.claim.side_effect = frozen
    with mock.patch("cutlayer.workers.inference.batch_loop.time") as clock:
        clock.monotonic = lambda: 5 * jobs.claim.call_count
        batch_loop.drain()
    assert jobs.claim.call_count == 1
