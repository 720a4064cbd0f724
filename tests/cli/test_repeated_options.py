import pytest
from typer.testing import CliRunner

from cutlayer.cli import cli


@pytest.mark.parametrize(
    "words",
    [
        "train-head release data.csv --label a --name b --name c",
        "gallery remove release mug --head a --head=b",
        "publish release --name a --name b",
    ],
)
def test_an_option_of_one_value_cannot_be_given_twice(words):
    result = CliRunner().invoke(cli, words.split())
    assert result.exit_code == 2
    assert "takes one value" in result.output
