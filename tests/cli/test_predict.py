import json

import numpy as np
import pytest
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import TrustError
from tests.support import releases

HEADS = ["default", "other: head"]


def predict(live, *words):
    env = live.env | {"CUTLAYER_KEY": live.key, "CUTLAYER_PUBLISHER": live.publisher}
    return CliRunner().invoke(cli, ["predict", *map(str, words)], env=env, catch_exceptions=False)


def test_every_head_that_is_named_answers(live, tmp_path):
    samples = np.random.default_rng(0).normal(size=(300, 12))
    np.save(path := tmp_path / "x.npy", samples)
    options = [word for head in HEADS for word in ("--head", head)]
    documents = json.loads(predict(live, "m", path, *options, "--json").stdout)
    for head in HEADS:
        labels = [result.label for result in live.client().model("m").predict_many(samples, head=head)]
        assert [(each["row"], each["label"]) for each in documents if each["head"] == head] == list(enumerate(labels))
    lines = [line.split("\t") for line in predict(live, "m", path, *options).stdout.splitlines()]
    assert [line[:2] for line in lines[:2]] == [[f"{path}:0", head] for head in HEADS]


def test_an_answer_keeps_its_rows_number_and_the_other_rows_get_a_note(live, packaged_release, tmp_path):
    live.publish(releases.for_table(packaged_release, tmp_path / "release", ["a", "b"]), "rows")

    (path := tmp_path / "new.csv").write_text("name,a,b\n,kg,cm\nx,1,2\n\ny,3,4\nTotal,4,6\n")
    done = predict(live, "rows", path)
    assert [line.split("\t")[0] for line in done.stdout.splitlines()] == [f"{path}:1", f"{path}:3"]
    assert len(done.stderr.splitlines()) == 3

    path.write_text("a,b\n1,2\nNA,NA\n")
    assert predict(live, "rows", path).stdout.split("\t")[0] == f"{path}:0"


def test_a_model_without_the_required_verdict_is_refused(live, tmp_path):
    np.save(path := tmp_path / "x.npy", np.ones(12))
    with pytest.raises(TrustError):
        predict(live, "m", path, "--require-verdict", "pass")
