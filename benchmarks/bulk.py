"""`cutlayer predict --out` on large tables: its rate, and its peak memory. One row in 10,000 is bad.

python -m benchmarks.bulk [--rows 100000 1000000]
"""

import argparse
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import polars as pl

from tests.support import releases
from tests.support.service import Service

COLUMNS = [f"x{index}" for index in range(10)]
# A child starts with its parent's peak memory, so the command is started by a process that is small.
MEASURED = """
import resource, subprocess, sys
subprocess.run(sys.argv[2:], check=True)
usage = resource.getrusage(resource.RUSAGE_CHILDREN)
open(sys.argv[1], "w").write(f"{usage.ru_maxrss * 1024} {usage.ru_utime + usage.ru_stime}")
"""


def write_table(path: Path, rows: int) -> None:
    values = np.random.default_rng(0).normal(size=(rows, len(COLUMNS))).round(4)
    frame = pl.DataFrame(values, COLUMNS).cast(pl.String).with_row_index("id")
    frame.with_columns(x0=pl.when(pl.col("id") % 10_000 == 9_999).then(pl.lit("oops")).otherwise("x0")).write_csv(path)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("--rows", type=int, nargs="+", default=[100_000, 1_000_000])
    sizes = parser.parse_args().rows
    with tempfile.TemporaryDirectory() as temporary, Service(folder := Path(temporary)) as service:
        source = releases.with_heads(releases.packaged(folder / "packaged"), folder / "floats")
        service.publish(releases.for_table(source, folder / "release", COLUMNS), "m")
        service.start("up")
        for rows in sizes:
            data, out, figures = folder / "data.csv", folder / f"{rows}.csv", folder / "figures"
            write_table(data, rows)
            command = [sys.executable, "-m", "cutlayer", "predict", "m", data, "--out", out]
            access = {"CUTLAYER_KEY": service.key, "CUTLAYER_PUBLISHER": service.publisher}
            started = time.perf_counter()
            assert service.spawn(sys.executable, "-c", MEASURED, figures, *command, **access).wait() == 0
            seconds, (memory, cpu) = time.perf_counter() - started, map(float, figures.read_text().split())
            results = pl.read_csv(out, infer_schema=False)
            assert results["id"].to_list() == list(map(str, range(rows)))
            assert results["error"].count() == rows // 10_000
            print(
                f"{rows:,} rows, {data.stat().st_size / 1e6:.0f} MB: {rows / seconds:,.0f} rows a second, "
                f"{cpu:.1f} s of CPU, {memory / 1e6:.0f} MB of memory"
            )


if __name__ == "__main__":
    main()
