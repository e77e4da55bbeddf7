"""One self-contained HTML page about an evaluation."""

import io
from collections.abc import Callable, Mapping, Sequence
from html import escape

import numpy as np
from matplotlib import rc_context
from matplotlib.axes import Axes
from matplotlib.figure import Figure as Canvas
from scipy.special import ndtri

from streamd.offline.figures import COLUMNS, Figure, Pairs, first, takeover_delay
from streamd_pipeline.metrics import ErrorCurve

_PAGE = """<!doctype html>
<html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">
<title>{title}</title>
<style>
body {{ font: 15px/1.5 system-ui, sans-serif; max-width: 62rem; margin: auto; padding: 1rem }}
h1 {{ font-size: 1.3rem }}
h2 {{ font-size: 1.1rem }}
h1, h2, p {{ overflow-wrap: anywhere }}
table {{ border-collapse: collapse; width: 100% }}
th, td {{ padding: .25rem .6rem; border-bottom: 1px solid #ddd; text-align: right }}
th:first-child, td:first-child {{ text-align: left }}
figure {{ display: inline-block; width: min(30rem, 100%); margin: 1.5rem 0 0; vertical-align: top }}
svg {{ width: 100%; height: auto }}
</style>
<h1>{title}</h1>
{tables}
<p>Intervals come from a bootstrap over speakers.</p>
{plots}
</html>
"""


def html_report(
    title: str,
    pairs: Pairs,
    sections: Mapping[str, Sequence[Figure]],
    never_verified: Sequence[str],
) -> str:
    tables = []
    for heading, found in sections.items():
        rows = [_row("th", COLUMNS), *(_row("td", figure.cells) for figure in found)]
        tables += [f"<h2>{escape(heading)}</h2>" * bool(heading), "<table>", *rows, "</table>"]
    if never_verified:
        tables.append(f"<h2>Never verified</h2><p>{escape(', '.join(never_verified))}</p>")
    plots = [_svg(_distributions, pairs), _svg(_decision_times, pairs)]
    if {"genuine", "impostor"} <= {trial.truth for trial, _ in pairs}:
        plots.insert(0, _svg(_det, pairs))
    return _PAGE.format(title=escape(title), tables="\n".join(tables), plots="\n".join(plots))


def _row(tag: str, cells: Sequence[str]) -> str:
    return "<tr>" + "".join(f"<{tag}>{escape(cell)}</{tag}>" for cell in cells) + "</tr>"


def _svg(draw: Callable[[Axes, Pairs], None], pairs: Pairs) -> str:
    canvas, file = Canvas(figsize=(5, 4), layout="constrained"), io.StringIO()
    axes = canvas.subplots()
    axes.grid(alpha=0.3)
    draw(axes, pairs)
    with rc_context({"svg.fonttype": "none"}):
        blank = dict.fromkeys(["Creator", "Date", "Format", "Type"])
        canvas.savefig(file, format="svg", metadata=blank)
    return f"<figure>{file.getvalue()[file.getvalue().index('<svg') :]}</figure>"


def _llrs(pairs: Pairs, truth: str) -> np.ndarray:
    return np.array([result.llr for trial, result in pairs if trial.truth == truth])


def _det(axes: Axes, pairs: Pairs) -> None:
    curve = ErrorCurve.between(_llrs(pairs, "genuine"), _llrs(pairs, "impostor"))
    rates = np.clip([curve.false_accepts, curve.false_rejects], 1e-5, 1 - 1e-5)
    axes.plot(*ndtri(rates))
    axes.plot(*ndtri([curve.equal_error_rate] * 2), "o", label="equal error rate")
    marks = np.array([0.1, 0.5, 1, 2, 5, 10, 20, 50])
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_ticks(ndtri(marks / 100), [f"{mark:g}" for mark in marks])
    limits = ndtri([0.0005, 0.7])
    axes.set(title="DET curve", xlim=limits, ylim=limits)
    axes.set(xlabel="False accepts (%)", ylabel="False rejects (%)")
    axes.legend()


def _distributions(axes: Axes, pairs: Pairs) -> None:
    edges = np.histogram_bin_edges([result.llr for _, result in pairs], 50).tolist()
    for truth in sorted({trial.truth for trial, _ in pairs}):
        axes.hist(
            _llrs(pairs, truth), edges, density=True, histtype="step", label=truth or "unknown"
        )
    axes.set(title="Score distributions", xlabel="Log-likelihood ratio at the end", yticks=[])
    axes.legend()


def _decision_times(axes: Axes, pairs: Pairs) -> None:
    curves = {
        "genuine: accepted": [first(r, "accept") for t, r in pairs if t.truth == "genuine"],
        "impostor: rejected": [first(r, "reject") for t, r in pairs if t.truth == "impostor"],
        "takeover: rejected": [d for pair in pairs if not np.isnan(d := takeover_delay(*pair))],
        "unknown: accepted": [first(r, "accept") for t, r in pairs if not t.truth],
    }
    seconds = np.linspace(0, 30, 301)
    for label, times in curves.items():
        if times:
            done = np.searchsorted(np.sort(times), seconds, side="right")
            axes.plot(seconds, 100 * done / len(times), label=label)
    axes.set(title="Decision time", xlabel="Seconds of audio", ylabel="Calls (%)", ylim=(0, 101))
    if axes.lines:
        axes.legend(loc="lower right")
