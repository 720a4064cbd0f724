import os
import re
import shutil

import numpy as np

from tests.support.manual import follow
from tests.support.service import free_port


def test_operations(make_service, coded_release, tmp_path):
    service, (release, samples, labels) = make_service(), coded_release
    shutil.copytree(release, tmp_path / "release")
    np.save(tmp_path / "sample.npy", samples[0])
    (tmp_path / "redis-server").symlink_to(shutil.which("redis-server") or shutil.which("valkey-server"))
    service.env |= {"REDIS_PORT": str(free_port()), "PATH": f"{service.env['PATH']}{os.pathsep}{tmp_path}"}
    printed = follow("docs/operations.md", service, tmp_path)
    assert re.findall(r"^Problem: (.+?)\. ", printed, re.MULTILINE) == [
        'Pool "gpu" has 1 unfinished jobs and no worker',
        f'The release store {tmp_path / "elsewhere"} lacks "demo" version 1',
    ]
    assert f"sample.npy\t{labels[0]}\t" in printed
    assert 'cutlayer_jobs_ended_total{model="demo",status="succeeded"} 2.0' in printed
    assert "Connection refused. Check that it is running" in printed
    assert f"Restored {tmp_path / 'new'}." in printed


def test_releases(make_service, coded_release, tmp_path):
    service, (release, samples, _) = make_service(), coded_release
    service.publish(shutil.copytree(release, tmp_path / "release"), "digits")
    np.savez(tmp_path / "data.npz", x=samples)
    printed = follow("docs/releases.md", service, tmp_path)
    assert re.findall(r"is now version (\d)", printed) == ["2", "1", "2", "3"]
    assert re.findall(r"^digits +(\d) +(\w+)", printed, re.MULTILINE) == [("1", "retired"), ("2", "current")]


def test_canaries(make_service, coded_release, tmp_path):
    service, (release, samples, labels) = make_service(), coded_release
    service.publish(shutil.copytree(release, tmp_path / "release"), "colours")
    service.start("up")
    noise = np.random.default_rng(1).normal(size=samples.shape).astype("float32") / 10
    np.savez(tmp_path / "data.npz", x=samples + noise, colour=labels)
    printed = follow("docs/canaries.md", service, tmp_path)
    assert re.search(r"Version 1 \(current\).*Feedback: +\d+\.\d% right.*Version 2 \(canary 5%\)", printed, re.DOTALL)
    assert "is now version 2" in printed
