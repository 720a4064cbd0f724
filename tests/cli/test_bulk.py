import csv
import json
import sys
from collections import Counter

import numpy as np
import pytest
import safetensors.torch
from typer.testing import CliRunner

from cutlayer.cli import cli
from cutlayer.cli.bulk import results_file
from cutlayer.client import Model
from cutlayer.device.inputs.tables import reading, table_layout
from cutlayer.errors import InputError
from cutlayer.formats.outputs import NumbersOutput, TagsOutput
from cutlayer.formats.release import HeadSpec, Release, digest
from cutlayer.heads import modules
from tests.support import releases
from tests.support.service import until

HEADS = ["default", "other: head"]


def predict(live, *words):
    env = live.env | {"CUTLAYER_KEY": live.key, "CUTLAYER_PUBLISHER": live.publisher}
    return CliRunner().invoke(cli, ["predict", *map(str, words)], env=env, catch_exceptions=False)


def read(path):
    with path.open(newline="", encoding="utf-8") as file:
        return list(csv.DictReader(file))


def table(count):
    values = np.random.default_rng(0).normal(size=(count, 2)).round(4) * 4
    return ["order_id,note,a,b", *(f"{row:06},x,{a:.4f},{b:.4f}" for row, (a, b) in enumerate(values))]


@pytest.fixture(scope="module")
def table_release(float_release, tmp_path_factory):
    return releases.for_table(float_release, tmp_path_factory.mktemp("table-release"), ["a", "b"])


@pytest.fixture(scope="module")
def service(live, table_release):
    live.publish(table_release, "bulk")
    return live


@pytest.fixture
def interrupt(monkeypatch):
    """Runs a command that gets Ctrl-C just after it has written this many jobs' lines."""

    def run(service, *words, jobs=2, meanwhile=None):
        real, calls = results_file.Writer.add, []

        def add(writer, rows, **changes):
            real(writer, rows, **changes)
            calls.append(changes)
            if len(calls) == jobs + 1:
                if meanwhile is None:
                    raise KeyboardInterrupt
                meanwhile()

        with monkeypatch.context() as patch:
            patch.setattr(results_file.Writer, "add", add)
            return predict(service, *words)

    return run


def test_each_bad_row_gets_its_error_and_the_others_their_answers(service, tmp_path, monkeypatch):
    lines = table(600)
    bad = {
        300: ("000300,x,oops,1", 'line 302: column "a" holds "oops"'),
        301: ("000301,x,1", "line 303: the row has 3 cells"),
        302: ("000302,x,,", "line 304: the row has no value"),
        303: ("000303,x,#REF!,1", 'line 305: column "a" holds "#REF!"'),
        304: ('000304,"x,1,1', "line 306: a cell has an unclosed quote"),
    }
    for row, (text, _) in bad.items():
        lines[row + 1] = text
    lines[1] = "=cmd|' /C calc'!A0,x,1,1"
    (data := tmp_path / "new.csv").write_text("\n".join(lines))
    priorities, submit = set(), Model.submit
    monkeypatch.setattr(
        Model, "submit", lambda *a, **options: priorities.add(options["priority"]) or submit(*a, **options)
    )

    done = predict(service, "bulk", data, "--out", out := tmp_path / "results.csv", "--json")
    assert json.loads(done.stdout) == {"out": str(out), "answered": 595, "errors": 5, "versions": {"1": 595}}
    results = read(out)
    assert list(results[0]) == ["order_id", "file", "row", "label", "score", "version", "error"]
    assert [line["order_id"] for line in results] == ["'=cmd|' /C calc'!A0", *(f"{row:06}" for row in range(1, 600))]
    assert all(error in results[row]["error"] and not results[row]["label"] for row, (_, error) in bad.items())

    good = [row for row in range(600) if row not in bad]
    samples = [dict(zip("ab", lines[row + 1].split(",")[2:], strict=True)) for row in good]
    for row, expected in zip(good, service.client().model("bulk").predict_many(samples), strict=True):
        assert (results[row]["row"], results[row]["error"]) == (str(row), "")
        assert results[row]["label"] == ("'=1+1" if expected.label == "=1+1" else expected.label)
        assert float(results[row]["score"]) == pytest.approx(expected.score, abs=1e-4)
    assert priorities == {"bulk"}
    assert sorted(path.name for path in tmp_path.iterdir()) == ["new.csv", "results.csv"]


def test_a_folder_goes_on_past_files_and_samples_that_cannot_be_used(service, tmp_path):
    samples = np.random.default_rng(0).normal(size=(3, 12))
    (tmp_path / "sub").mkdir()
    np.save(tmp_path / "a.npy", samples[0])
    (tmp_path / "b.npy").write_text("damaged")
    (tmp_path / ".DS_Store").write_text("hidden")
    np.save(tmp_path / "sub/c.npy", [samples[1], np.full(12, np.nan), samples[2]])
    words = ["m", tmp_path, "--out", tmp_path / "results.csv", "--top-k", 2, *(f"--head={head}" for head in HEADS)]
    predict(service, *words)
    results = read(tmp_path / "results.csv")
    places = [(line["file"].removeprefix(f"{tmp_path}/"), line["row"], bool(line["error"])) for line in results]
    assert places == [
        ("a.npy", "0", False),
        ("b.npy", "", True),
        *(("sub/c.npy", str(row), row == 1) for row in range(3)),
    ]
    for head in HEADS:
        expected = service.client().model("m").predict_many(samples, head=head)
        written = [float(line[f"{head}.score_2"]) for line in results if not line["error"]]
        assert written == pytest.approx([result.top[1].score for result in expected], abs=1e-4)

    with pytest.raises(InputError, match="Pass --overwrite"):
        predict(service, *words)
    predict(service, *words, "--overwrite")
    assert len(read(tmp_path / "results.csv")) == len(results)


def test_tags_and_numbers_have_their_own_columns_and_a_row_that_overflows_costs_only_itself(
    service, table_release, tmp_path
):
    source, heads = Release.open(table_release), []
    for name, labels, output in [
        ("kinds", ["=a", "b", "c"], TagsOutput()),
        ("size", [], NumbersOutput((3,), ("-width", "height", "depth"))),
    ]:
        weights = modules.Mlp(source.index.features, [], 3).state_dict()
        data = safetensors.torch.save({key: value * 1e6 for key, value in weights.items()})
        heads.append((HeadSpec(name, "mlp", labels, digest(data), {"hidden": []}, output=output), data))
    Release.write(tmp_path / "release", source.bundle(), source.index.features, heads)
    service.publish(tmp_path / "release", "outputs")
    lines = table(40)
    lines[8] = "000007,x,1e37,1e37"
    (data := tmp_path / "new.csv").write_text("\n".join(lines))

    predict(service, "outputs", data, "--out", out := tmp_path / "results.csv", "--head=kinds", "--head=size")
    results = read(out)
    assert [line["order_id"] for line in results if line["error"]] == ["000007"]
    del results[7], lines[8]
    samples = [dict(zip("ab", line.split(",")[2:], strict=True)) for line in lines[1:]]
    expected = service.client().model("outputs").predict_many(samples, heads=["kinds", "size"])
    for line, result in zip(results, expected, strict=True):
        assert line["kinds.tags"].removeprefix("'") == "|".join(tag.label for tag in result.heads["kinds"].tags)
        values = [float(line[f"size.{name}"]) for name in ("-width", "height", "depth")]
        assert values == pytest.approx(result.heads["size"].values, rel=1e-3)
    assert any(value.startswith("-") for line in results for value in line.values())


def test_a_killed_run_goes_on_with_no_row_lost_or_doubled(service, tmp_path, monkeypatch):
    # The run that goes on reads the table in parts, and finds its place in the second.
    for module, name in [(reading, "PART_BYTES"), (table_layout, "_BLOCK_CELLS")]:
        monkeypatch.setattr(module, name, 1)
    monkeypatch.setattr(reading, "PART_ROWS", 500)
    (data := tmp_path / "new.csv").write_text("\n".join(table(4000)))
    out, record = tmp_path / "results.csv", tmp_path / "results.csv.unfinished"
    words = ["bulk", data, "--out", out]
    # It saves after its third job, and never again, so that the kill leaves lines that the record does not name.
    program = """
import itertools, time
from cutlayer import cli
from cutlayer.cli.bulk import results_file as files
files.SAVE_SECONDS, add, calls = 1e9, files.Writer.add, itertools.count()
def add_and_stall(writer, rows, **changes):
    add(writer, rows, **changes)
    number = next(calls)
    if number == 3: writer.save()
    if number == 5: time.sleep(600)
files.Writer.add = add_and_stall
cli.main()
"""
    env = {"CUTLAYER_KEY": service.key, "CUTLAYER_PUBLISHER": service.publisher}
    running = service.spawn(sys.executable, "-c", program, "predict", *words, **env)
    until(lambda: out.exists() and b"001279" in out.read_bytes())
    with pytest.raises(InputError, match="Another run is writing"):
        predict(service, *words)
    service.kill(running)
    running.wait()
    with out.open("ab") as file:
        file.write(b"001280,half a li")

    assert "after the 768 lines" in predict(service, *words).stderr
    results = read(out)
    assert [(line["order_id"], line["error"]) for line in results] == [(f"{row:06}", "") for row in range(4000)]
    assert not record.exists()


def test_a_run_does_not_go_on_with_other_input_options_or_results(service, tmp_path, interrupt):
    text = "\n".join(table(300))
    for name in "abc":
        (tmp_path / f"{name}.csv").write_text(text)
    out = tmp_path / "results.csv"
    words = ["bulk", tmp_path, "--out", out]
    assert "unfinished, with 512 lines" in interrupt(service, *words).stderr
    written = out.read_bytes()

    for file, content, cause in [
        (tmp_path / "a.csv", text.replace("000007", "000009").encode(), "its input has changed"),
        (tmp_path / "b.csv", text.replace("000299", "000009").encode(), "its input has changed"),
        (out, written.replace(b"000007", b"000009"), "it has been edited"),
        (out, written[:1000], "it has been edited"),
    ]:
        before = file.read_bytes()
        file.write_bytes(content)
        with pytest.raises(InputError, match=cause):
            predict(service, *words)
        assert file.read_bytes() == content
        file.write_bytes(before)
    for other_words, cause in [
        ([*words, "--id", "note"], "another --head, --top-k or --id"),
        (["bulk", tmp_path / "a.csv", "--out", out], "other input files"),
        (["m", *words[1:]], 'current version of "m"'),
    ]:
        with pytest.raises(InputError, match=cause):
            predict(service, *other_words)
    assert out.read_bytes() == written

    predict(service, *words)
    expected = [(str(tmp_path / f"{name}.csv"), f"{row:06}") for name in "abc" for row in range(300)]
    assert [(line["file"], line["order_id"]) for line in read(out)] == expected


def test_a_version_that_is_published_during_a_run_stops_it(service, table_release, tmp_path, interrupt):
    (data := tmp_path / "new.csv").write_text("\n".join(table(5000)))
    newer = releases.with_heads(table_release, tmp_path / "newer", seed=5)
    service.publish(table_release, "changing")
    words = ["changing", data, "--out", out := tmp_path / "results.csv"]

    def publish():
        version = service.publish(newer, "changing")
        until(lambda: service.submit(version, releases.rows(1), "changing").json()["version"] == 2)

    with pytest.raises(InputError, match="has become current"):
        interrupt(service, *words, meanwhile=publish)
    with pytest.raises(InputError, match="current version"):
        predict(service, *words)
    with service.rollout() as rollout:
        rollout.promote("changing", 1)
    until(lambda: service.call("GET", "/v1/models/changing").json()["version"] == 1)
    predict(service, *words)
    assert [line["version"] for line in read(out)] == ["1"] * 5000


def test_under_a_canary_each_line_and_the_summary_name_the_versions(service, table_release, tmp_path):
    (data := tmp_path / "new.csv").write_text("\n".join(table(8000)))
    service.publish(table_release, "tried")
    service.publish(releases.with_heads(table_release, tmp_path / "newer", seed=5, names=HEADS), "tried", canary=50)
    summary = predict(service, "tried", data, "--out", out := tmp_path / "results.csv").stdout
    counts = Counter(line["version"] for line in read(out))
    assert f"{counts['1']:,} by version 1, {counts['2']:,} by version 2" in summary


@pytest.mark.parametrize(
    ("content", "more", "cause"),
    [
        ("id,a\n1,2", [], 'no column "b"'),
        ("id,a,b\n1,2,3", ["--id", "key"], 'no column "key"'),
        ("id,a,b\n1,2,3", ["--head", "nope"], 'no head "nope"'),
    ],
)
def test_a_mistake_in_the_call_is_named_before_anything_is_written(service, tmp_path, content, more, cause):
    (data := tmp_path / "new.csv").write_text(content)
    with pytest.raises(InputError, match=cause):
        predict(service, "bulk", data, "--out", tmp_path / "results.csv", *more)
    with pytest.raises(InputError, match="the only input"):
        predict(service, "bulk", data, "--out", data, "--overwrite")
    assert ([path.name for path in tmp_path.iterdir()], data.read_text()) == (["new.csv"], content)
