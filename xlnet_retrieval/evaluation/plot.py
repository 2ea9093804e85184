"""A comparison as a picture: the means with their intervals, and each query's gain or loss."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path

import numpy as np

from xlnet_retrieval.errors import ConfigError
from xlnet_retrieval.evaluation.comparison import Comparison, PerQuery, column
from xlnet_retrieval.files import replacing, writing

FORMATS = ("png", "svg", "pdf")


def plot_format(path: Path) -> str:
    if (kind := path.suffix[1:].lower()) not in FORMATS:
        raise ConfigError(f"{path}: a plot's name must end in .png, .svg or .pdf")
    return kind


def plot(path: Path, rows: Sequence[Comparison], scores: Mapping[str, PerQuery]) -> None:
    from matplotlib import rc_context
    from matplotlib.figure import Figure

    metrics, runs = list(dict.fromkeys(row.metric for row in rows)), list(scores)
    picture = io.BytesIO()
    with rc_context({"text.parse_math": False}):  # a run's name may hold dollar signs
        height = max(3.2, 1 + 0.35 * len(runs))
        figure = Figure(figsize=(10, height * len(metrics)), layout="constrained")
        for metric, (means, gaps) in zip(
            metrics, figure.subplots(len(metrics), 2, squeeze=False), strict=True
        ):
            up, down = ("longer", "shorter") if "length" in metric else ("better", "worse")
            first = column(scores, runs[0], metric)
            for place, row in enumerate(row for row in rows if row.metric == metric):
                means.plot(row.interval, [place] * 2, color=f"C{place}")
                means.plot(row.mean, place, "o", color=f"C{place}")
                if place:
                    ordered = np.sort(column(scores, row.run, metric) - first)[::-1]
                    # Not the name first: a legend leaves out labels that begin with _.
                    label = f"{row.wins} {up}, {row.losses} {down}: {row.run}"
                    gaps.stairs(ordered, color=f"C{place}", label=label, linewidth=1.5)
            means.set_yticks(range(len(runs)), runs)
            means.set(xlabel=f"{metric}, with its 95% interval", ylim=(len(runs) - 0.5, -0.5))
            means.grid(axis="x", alpha=0.3)
            gaps.axhline(0, color="C0", linewidth=0.8)
            gaps.set(xlabel="queries, by gain", ylabel=f"difference from {runs[0]}")
            if len(runs) > 1:
                gaps.legend(frameon=False, fontsize="small")
            else:
                gaps.remove()
        figure.savefig(picture, format=plot_format(path), dpi=130)
    with replacing(path) as (file,), writing(path):
        file.write(picture.getvalue())
