import pytest

from tests import chaos


def test_no_job_is_lost_while_everything_is_killed(tmp_path, float_release):
    assert chaos.run(tmp_path, float_release, jobs=4000, kills=12)["leases expired"] > 0


def test_the_run_fails_when_the_sweep_is_broken(tmp_path, float_release, monkeypatch):
    monkeypatch.setattr(chaos, "KILLS", ["worker"])
    monkeypatch.setattr(chaos, "KILLS_PER_FAULT", {})
    with pytest.raises(AssertionError, match=r"not every accepted job succeeded.*running"):
        chaos.run(tmp_path, float_release, jobs=3000, kills=6, break_sweep=True)
