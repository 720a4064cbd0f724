import json
import shutil

import pytest
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.errors import InputError
from cutlayer.formats import audits
from cutlayer.formats.release import Release
from cutlayer.training import add_entries, train_head


def test_a_new_head_changes_nothing_on_phones(trained, digit_file, tmp_path):
    folder = shutil.copytree(trained[0], tmp_path / "release")
    before = Release.open(folder)
    result = CliRunner().invoke(
        cli, ["train-head", str(folder), str(digit_file), "--label", "parity", "--name", "b", "--json"]
    )
    assert json.loads(result.stdout)["accuracy"] > 0.96
    train_head(folder, digit_file, label="parity", seed=3)
    after = Release.open(folder)
    assert [head.name for head in after.index.heads] == ["parity", "b"]
    assert after.index.heads[0].weights != before.index.heads[0].weights
    assert (after.index.extractor, audits.standing(after).verdict) == (before.index.extractor, "pass")
    assert len(list((folder / "heads").iterdir())) == 2


@pytest.mark.parametrize("label", ["digit", "large"])
def test_a_label_that_the_features_lack_is_refused(trained, digit_file, label):
    with pytest.raises(InputError, match=f'do not carry "{label}"'):
        train_head(trained[0], digit_file, label=label)
    assert len(Release.open(trained[0]).index.heads) == 1


def test_a_gallery_does_not_overwrite_a_classifier(trained, digit_file):
    with pytest.raises(InputError, match="not a gallery"):
        add_entries(trained[0], digit_file, label="parity")
