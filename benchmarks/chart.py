"""Draws latency against load."""

from pathlib import Path

from matplotlib import rc_context
from matplotlib.figure import Figure

NAMES = {"celery": "Flask + Celery", "litserve": "LitServe (stores nothing)", "mosec": "Mosec (stores nothing)"}


def draw(curves: dict[str, list[tuple[int, float, float]]], path: Path) -> None:
    figure = Figure(figsize=(7, 3.4), layout="constrained")
    axes = figure.subplots()
    for name, points in curves.items():
        rates, medians, _ = zip(*points, strict=True)
        axes.loglog(rates, medians, marker="o", ms=4, lw=3 if name == "cutlayer" else 1.3, label=NAMES.get(name, name))
    axes.set(xlabel="One-row jobs offered each second", ylabel="Median time to a result, ms")
    axes.set_title("Each line ends at the last rate that the service kept up with", fontsize=10)
    axes.set_xticks([100, 250, 500, 1000, 2000, 4000, 8000])
    axes.set_yticks([1, 2, 5, 10, 20, 50])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter("{x:,g}")
    axes.minorticks_off()
    axes.grid(alpha=0.25)
    axes.spines[["top", "right"]].set_visible(False)
    figure.legend(loc="outside right center", frameon=False, fontsize=9)
    path.parent.mkdir(parents=True, exist_ok=True)
    with rc_context({"svg.fonttype": "none", "svg.hashsalt": "cutlayer"}):
        figure.savefig(path, metadata={"Date": None} if path.suffix == ".svg" else None)
