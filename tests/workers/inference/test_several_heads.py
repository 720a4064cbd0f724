import json

import numpy as np

from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.outputs import NumbersOutput
from cutlayer.formats.release import HeadSpec
from cutlayer.heads import served
from cutlayer.service.queue.lanes import SEVERAL_HEADS, HeadName, lane_of
from cutlayer.service.queue.records import Job
from cutlayer.workers.inference.head_cache import HeadCache
from cutlayer.workers.inference.head_runner import HeadRunner
from cutlayer.workers.inference.several_heads import SeveralHeads
from tests.support.service import until

HEADS = ["default", "other: head"]


def job(name, *heads):
    return Job(2, name, "running", "k", "m", 1, heads[0], "e", heads=dict.fromkeys(heads), rows=1, top_k=5)


def runner(function):
    spec = HeadSpec("h", "exported", [], "0" * 64, output=NumbersOutput((1,)))
    return HeadRunner(served.serve(function, spec), spec, FeatureSpec(1, "float32"), "cpu")


def test_a_head_runs_once_on_the_jobs_that_ask_it_and_fails_only_those():
    seen = []

    def negative_or_nan(rows):
        seen.append(rows.ravel().tolist())
        return np.where(rows == 3, np.nan, -rows)

    heads = SeveralHeads({"double": runner(lambda rows: rows * 2), "negative": runner(negative_or_nan)})
    jobs = [job("1", "negative", "double"), job("2", "double"), job("3", "double", "negative")]
    outcomes = heads.encode(heads.run(jobs, [np.float32(each.id).tobytes() for each in jobs]))
    assert seen == [[1, 3]]
    assert json.loads(outcomes["1"]) == [{"heads": {"negative": {"values": [-1]}, "double": {"values": [2]}}}]
    assert json.loads(outcomes["2"]) == [{"heads": {"double": {"values": [4]}}}]
    assert outcomes["3"].startswith('The head "negative" gave no result.')


def test_varying_the_set_of_heads_wins_no_more_turns():
    assert len({lane_of(job("1", *heads), "default", "0" * 64) for heads in ("ab", "ba", "bc", "a")}) == 1


def test_a_job_gets_its_heads_on_a_worker_that_may_hold_only_one(make_service):
    service = make_service(max_heads=1)
    cache = HeadCache(service.redis, service.settings, "cpu")
    lane = HeadName.of("m", 1, service.version.release, SEVERAL_HEADS)
    assert [each.spec.name for each in until(lambda: cache.get_several(lane, HEADS)).values()] == HEADS


def test_a_batch_for_several_heads_takes_about_as_long_as_one_heads(make_service):
    service = make_service(batch_rows="m=60")
    cache = HeadCache(service.redis, service.settings, "cpu")
    lane = HeadName.of("m", 1, service.version.release, SEVERAL_HEADS)
    until(lambda: cache.get_several(lane, HEADS))
    assert until(lambda: cache.limits().heads[lane.text][0]) == 30
