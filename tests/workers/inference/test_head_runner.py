import json
from unittest import mock

import numpy as np
import pytest
import torch

from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import HeadSpec
from cutlayer.service.queue.records import Job
from cutlayer.workers.inference.devices import DeviceLost
from cutlayer.workers.inference.head_runner import HeadRunner

LABELS = [str(number) for number in range(5000)]


def job(name, top_k=1, rows=1):
    return Job(1, name, "running", "k", "m", 1, "h", "e", rows=rows, top_k=top_k)


def in_numpy(rank):
    return lambda rows, k: tuple(part.numpy() for part in rank(torch.from_numpy(rows), k))


def answers(before_ranking, jobs, device="cpu"):
    """Each job's labels, from a head whose best label for a row is that row's number."""

    def rank(rows, k):
        before_ranking(rows, k)
        return (-(torch.arange(len(LABELS)) - rows).abs()).topk(k)

    head = HeadRunner(in_numpy(rank), HeadSpec("h", "mlp", LABELS, "0" * 64), FeatureSpec(1, "float32"), device)
    parts = head.run(jobs, [np.float32(row).tobytes() for row in range(len(jobs))])
    outcomes = head.encode(parts)
    return [[top["label"] for top in json.loads(outcomes[each.id])[0]["top"]] for each in jobs]


def test_one_jobs_large_top_k_is_not_spent_on_the_whole_batch():
    ranked = []
    jobs = [job(str(number), 5000 if number == 100 else 1) for number in range(256)]
    labels = answers(lambda rows, k: ranked.append(len(rows) * k), jobs)
    assert [(each[0], len(each)) for each in labels] == [(each.id, each.top_k) for each in jobs]
    assert sum(ranked) < 20_000


def fail_to_allocate():
    torch.empty(1 << 60, dtype=torch.uint8)


@pytest.mark.parametrize(
    "shortage",
    [
        fail_to_allocate,
        mock.Mock(side_effect=MemoryError),
        mock.Mock(side_effect=torch.OutOfMemoryError),
        mock.Mock(side_effect=RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling `cublasCreate`")),
        mock.Mock(side_effect=getattr(torch, "AcceleratorError", RuntimeError)("CUDA error: out of memory")),
    ],
)
def test_running_out_of_memory_halves_the_batch_even_within_one_job(shortage):
    sizes = []

    def rank(rows, k):
        if len(rows) > 2:
            shortage()
        sizes.append(len(rows))
        return rows.topk(k)

    head = HeadRunner(in_numpy(rank), HeadSpec("h", "mlp", LABELS, "0" * 64), FeatureSpec(1, "float32"), "cpu")
    ((_, (scores, _)),) = head.run([job("a", rows=8)], [np.arange(8, dtype="<f4").tobytes()])
    assert (scores.ravel().tolist(), sizes) == (list(range(8)), [2] * 4)


def test_memory_that_is_short_for_a_moment_fails_no_job():
    shortage = mock.Mock(side_effect=[torch.OutOfMemoryError] * 5 + [None] * 8)
    assert answers(shortage, [job(str(number)) for number in range(8)]) == [[str(number)] for number in range(8)]


def test_a_lost_device_fails_no_job_and_ends_the_run():
    with mock.patch.object(torch, "ones", side_effect=RuntimeError), pytest.raises(DeviceLost):
        answers(mock.Mock(side_effect=RuntimeError), [job("0")], "cuda:0")
