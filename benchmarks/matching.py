"""Galleries: accuracy and error rates on classes that neither training nor calibration saw, and the speed of search."""

import argparse
import csv
import statistics
import tempfile
import time
import zipfile
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks import datasets
from cutlayer.formats.features import FeatureSpec
from cutlayer.formats.release import Release
from cutlayer.matching import Calibration, Entries, Gallery, Matcher
from cutlayer.training import train
from cutlayer.training.api.extracting import extract
from cutlayer.training.auditor import accuracy
from cutlayer.training.fit import gallery_errors
from tests.support.galleries import calibration

ENTRIES = 5
DRAWS = 500


def omniglot(options: argparse.Namespace, out: Path) -> None:
    with zipfile.ZipFile(options.data / "omniglot" / "images.zip") as archive:
        archive.extractall(out)
    rows = read(out / "labels.csv")
    unseen = {row["character"] for row in rows if row["alphabet"] in options.alphabets}
    measure(out, rows, "character", unseen, (1, 10, 40), options.seed)


def faces(options: argparse.Namespace, out: Path) -> None:
    folder = datasets.faces(options.data, out)
    rows = read(options.data / "cmu-faces" / "labels.csv")
    people = np.random.default_rng(options.seed).permutation(sorted({row["person"] for row in rows}))
    measure(folder, rows, "person", set(people[:6]), (1, 3), options.seed, backbone="none")


def clinc150(options: argparse.Namespace, out: Path) -> None:
    rows = [row for row in read(options.data / "clinc150" / "queries.csv") if row["split"] == "test"]
    intents = np.random.default_rng(options.seed).permutation(sorted({row["intent"] for row in rows}))
    rows = [{"text": row["text"], "intent": row["intent"]} for row in rows]
    measure(out, rows, "intent", set(intents[:50]), (1, 10, 40), options.seed)


def read(path: Path) -> list[dict[str, str]]:
    with path.open(encoding="utf-8", newline="") as file:
        return list(csv.DictReader(file))


def write(path: Path, rows: list[dict[str, str]]) -> Path:
    with path.open("w", encoding="utf-8", newline="") as file:
        writer = csv.DictWriter(file, list(rows[0]))
        writer.writeheader()
        writer.writerows(rows)
    return path


def measure(
    folder: Path,
    rows: list[dict[str, str]],
    label: str,
    unseen: set[str],
    sizes: tuple[int, ...],
    seed: int,
    backbone: str | None = None,
) -> None:
    """Train without the classes `unseen`, and compare what the release says of itself with how it does on them."""
    seen_file = write(folder / "seen.csv", [row for row in rows if row[label] not in unseen])
    rows = [row for row in rows if row[label] in unseen]
    report = train(seen_file, label=label, gallery=True, backbone=backbone, seed=seed, out=folder / "release")
    release = Release.open(folder / "release")
    features = extract(release.folder, write(folder / "unseen.csv", rows))
    matcher = Matcher(release.index.features, Calibration.of(release.index.heads))
    members = [np.flatnonzero([row[label] == name for row in rows]) for name in sorted(unseen)]

    sizes_tried = ", ".join(f"{each['bits']:g}: {each['accuracy']:.1%}" for each in report["training"]["candidates"])
    print(f"{label}: {matcher.features.row_bytes} bytes, matching by {matcher.calibration.match}. Bits {sizes_tried}")
    among = min(20, len(members))
    print(f"  right among {among} labels: {outcomes(matcher, features, members, among)[0]:.1%}")
    for labels in sizes:
        _, owners, strangers = outcomes(matcher, features, members, labels)
        print(f"  {labels} labels: {strangers:.2%} of strangers and {owners:.1%} of owners are accepted")
        print(f"    stated: it {gallery_errors.expected(matcher.calibration, {ENTRIES: labels})}")
    (head,) = release.index.heads
    accepted = np.mean(accuracy.answers(release, head, features) != accuracy.NO_MATCH)
    print(f"  the release's own gallery, of {len(head.labels)} labels: {accepted:.2%} of strangers are accepted")


def outcomes(matcher: Matcher, features: np.ndarray, members: list[np.ndarray], labels: int) -> list[float]:
    """Over random galleries: how often the nearest label is right, and the shares of owners and strangers accepted."""
    rng, found = np.random.default_rng(0), []
    for _ in range(DRAWS):
        classes = [rng.permutation(members[i]) for i in rng.permutation(len(members))]
        enrolled = np.concatenate([rows[:ENTRIES] for rows in classes[:labels]])
        names = np.arange(labels).astype(str)
        entries = Entries(names.repeat(ENTRIES).tolist(), matcher.features.encode(features[enrolled]))
        owners = [rows[ENTRIES:] for rows in classes[:labels]]
        truth = names.repeat([len(rows) for rows in owners])
        asking = np.concatenate([*owners, *classes[labels:]])
        matches = matcher.search_each([entries], features[asking], [len(asking)], 1)
        right, accepted = matches.labels[: len(truth), 0] == truth, matches.accepted[:, 0]
        strangers = accepted[len(truth) :].mean() if labels < len(members) else np.nan
        found.append([right.mean(), (right & accepted[: len(truth)]).mean(), strangers])
    return np.mean(found, axis=0).tolist()


def search(options: argparse.Namespace, out: Path) -> None:
    """A million entries beside faiss's flat index, which is installed with `pip install faiss-cpu`."""
    import faiss

    rng, spec, count = np.random.default_rng(0), FeatureSpec(64, "uint8", 16), 1_000_000
    rows, queries = (rng.integers(16, size=(size, spec.dim), dtype=np.uint8) for size in (count, 64))
    flat = faiss.IndexFlatIP(spec.dim)
    flat.add(Matcher(spec, calibration()).directions(rows))
    for match, each in (("mean", 1), ("entry", 5), ("mean", 5)):
        gallery = Gallery(Matcher(spec, calibration(match)))
        gallery.add(np.arange(count), [str(i // each) for i in range(count)], rows)
        vectors = gallery.matcher.directions(queries)
        print(f"a million entries, {each} a label, matching by {match}:")
        if match == "entry" or each == 1:
            same = gallery.search(queries, 5).labels.astype(int) == flat.search(vectors, 5)[1] // each
            print(f"  {same.mean():.0%} of the five best labels are faiss's")
        for size in (1, 8, 64):
            ours, theirs = milliseconds(
                partial(gallery.search, queries[:size], 5), partial(flat.search, vectors[:size], 5)
            )
            print(f"  {size} rows: {ours:.1f} ms, and faiss {theirs:.1f} ms")
        (adding,) = milliseconds(partial(gallery.add, [count], ["new"], queries[:1]), runs=1)
        (removing,) = milliseconds(partial(gallery.remove, [count]), runs=1)
        print(f"  adding an entry takes {adding:.1f} ms, and removing it {removing:.1f} ms")

    small = [Entries(["own"] * ENTRIES, spec.encode(part)) for part in np.split(rows[: 64 * ENTRIES], 64)]
    (batch,) = milliseconds(partial(gallery.matcher.search_each, small, queries, [1] * 64, 1))
    print(f"64 galleries of {ENTRIES} entries in one batch: {batch:.2f} ms")


def milliseconds(*calls: partial, runs: int = 7) -> list[float]:
    """The median time of each call. They take turns, so that a disturbance falls on all alike."""
    times: list[list[float]] = [[] for _ in calls]
    for _ in range(runs):
        for call, taken in zip(calls, times, strict=True):
            start = time.perf_counter()
            call()
            taken.append(1000 * (time.perf_counter() - start))
    return [statistics.median(taken) for taken in times]


def main() -> None:
    parts = {part.__name__: part for part in (search, omniglot, faces, clinc150)}
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", nargs="?", type=Path, default=Path("../shared/data"))
    parser.add_argument("--only", nargs="+", choices=parts, default=list(parts))
    parser.add_argument("--alphabets", nargs="+", default=["Latin", "Early_Aramaic"], help="Those to leave unseen.")
    parser.add_argument("--seed", type=int, default=0)
    parser.add_argument("--keep", type=Path, help="A folder in which to keep the releases.")
    options = parser.parse_args()
    for name in options.only:
        with tempfile.TemporaryDirectory() as scratch:
            out = (options.keep or Path(scratch)) / name
            out.mkdir(parents=True)
            parts[name](options, out)


if __name__ == "__main__":
    main()
