"""The report's plots, drawn from one result of `metrics.json`. The colours are Okabe and Ito's."""

import io
from collections.abc import Callable
from itertools import cycle
from typing import Any

import matplotlib
import numpy as np
from matplotlib.axes import Axes
from matplotlib.figure import Figure
from matplotlib.ticker import EngFormatter, NullFormatter, PercentFormatter

from ..data.labels import SLOWER
from .summary import AGREEMENT_TITLES, LEAST_GROUPS, VENDOR_LIBRARY, lead_baseline

Result = dict[str, Any]
BLUE, VERMILION, GREY, SLATE = "#0072B2", "#D55E00", "#999999", "#5a6572"
STYLE: dict[Any, Any] = {
    "svg.fonttype": "none",
    "svg.hashsalt": "",
    "text.parse_math": False,
    "font.size": 9,
    "legend.fontsize": 8,
    "axes.spines.top": False,
    "axes.spines.right": False,
    "legend.frameon": False,
    "font.family": "sans-serif",
}


def svg(draw: Callable[[Axes, Result], None], result: Result) -> str:
    with matplotlib.rc_context(STYLE):
        figure, text = Figure((4.8, 3.6), layout="constrained"), io.StringIO()
        draw(figure.subplots(), result)
        figure.savefig(text, format="svg", dpi=170, metadata=dict.fromkeys(("Creator", "Date", "Format", "Type")))
    return text.getvalue()[text.getvalue().index("<svg") :]


def _styles(result: Result) -> dict[str, dict[str, Any]]:
    """Lines differ in their dashes as well as in colour."""
    others = zip(cycle(("#009E73", "#CC79A7", "#E69F00", "#56B4E9", "#000000")), cycle(("--", ":", "-.")))
    leading = {"model": (BLUE, "-"), lead_baseline(result): (VERMILION, "-")}
    chosen = {name: leading.get(name) or next(others) for name in result["pickers"]}
    return {
        name: {"color": colour, "linestyle": dashes, "linewidth": 2 if name in leading else 1.2, "label": name}
        for name, (colour, dashes) in chosen.items()
    }


def _legend_below(axes: Axes, columns: int = 2) -> None:
    axes.figure.legend(loc="outside lower center", ncols=columns)


def _values(result: Result, picker: str) -> np.ndarray:
    return np.array(result["per_problem"]["scores"][picker], float)


def means(axes: Axes, result: Result) -> None:
    vendor = {name: row for name, row in result["references"].items() if name == VENDOR_LIBRARY}
    rows = sorted((result["pickers"] | vendor).items(), key=lambda item: item[1]["mean"])
    for place, (name, row) in enumerate(rows):
        colour = {"model": BLUE, lead_baseline(result): VERMILION, VENDOR_LIBRARY: SLATE}.get(name, GREY)
        axes.barh(place, row["mean"], color=colour, height=0.7)
        if row["groups"] >= LEAST_GROUPS:
            axes.plot(row["interval"], [place, place], color="black", linewidth=1.2)
        axes.text(
            0.015, place, f"{row['mean']:.3f}", va="center", color="black" if colour == GREY else "white", clip_on=True
        )
    axes.set_yticks(range(len(rows)), [name for name, _ in rows])
    right = 1.02 * max(1, *(row["interval"][1] for _, row in rows))  # the vendor may beat every config
    axes.set(xlim=(0, right), xlabel="agreement" if "agreement" in rows[0][1] else "efficiency (1 = exhaustive search)")
    if ceiling := result["references"].get("noise ceiling"):
        axes.axvline(ceiling["mean"], color="black", linestyle=":", label=f"noise ceiling, {ceiling['mean']:.3f}")
        _legend_below(axes)


def distribution(axes: Axes, result: Result) -> None:
    for name, style in _styles(result).items():
        values, shares = _values(result, name), np.linspace(0, 1, 201)
        axes.plot(shares, np.nanquantile(values, shares), **style)
    axes.set(xlim=(0, 1), ylim=(None, 1.01), xlabel="problems, worst first", ylabel="efficiency")
    axes.xaxis.set_major_formatter(PercentFormatter(1))
    _legend_below(axes)


def agreement_levels(axes: Axes, result: Result) -> None:
    levels = [level for level in list(AGREEMENT_TITLES)[:4] if level in result["pickers"]["model"]["agreement"]]
    for name, style in _styles(result).items():
        shares = [result["pickers"][name]["agreement"][level] for level in levels]
        axes.plot([AGREEMENT_TITLES[level] for level in levels], shares, marker="o", **style)
    axes.set(ylim=(0, 1.02), ylabel="first picks that match the winner")
    axes.yaxis.set_major_formatter(PercentFormatter(1))
    _legend_below(axes)


def shape_map(axes: Axes, result: Result, against_k: bool = False) -> None:
    batch, m, n, k = np.array(result["per_problem"]["bmnk"], float).T
    x, y = (batch * m * n, k) if against_k else (batch * m, n)
    x, y = np.array([x, y]) * np.random.default_rng(0).uniform(0.9, 1.1, (2, len(x)))  # sizes on a grid coincide
    ours, theirs = _values(result, "model"), _values(result, str(lead_baseline(result)))
    wins, losses = ours > theirs * SLOWER, theirs > ours * SLOWER
    size = np.clip(12000 / len(x), 4, 18)
    for chosen, label, style in (
        (~wins & ~losses & ~np.isnan(theirs), "even", {"color": "#cccccc", "s": size * 0.6}),
        (wins, "model wins", {"color": BLUE, "s": size, "alpha": 0.55}),
        (
            losses,
            "model loses",
            {"color": VERMILION, "s": size * (2.2 if losses.sum() < 100 else 1), "marker": "v"},
        ),  # last, so that nothing hides them
    ):
        axes.scatter(x[chosen], y[chosen], label=f"{label} ({chosen.sum():,})", linewidths=0, rasterized=True, **style)  # type: ignore[arg-type]
    axes.set(
        xscale="log", yscale="log", xlabel="outputs" if against_k else "M x batch", ylabel="K" if against_k else "N"
    )
    for axis in (axes.xaxis, axes.yaxis):
        axis.set_major_formatter(EngFormatter(sep=""))
        axis.set_minor_formatter(NullFormatter())
    _legend_below(axes, 3)


def timing_curve(axes: Axes, result: Result) -> None:
    for name, style in _styles(result).items():
        row = result["pickers"][name]
        if row["timings"]:
            axes.plot(row["timings"], row["mean"], "s", color=style["color"], label=name)
        else:
            axes.plot(range(1, len(row["curve"]) + 1), row["curve"], **style)
    axes.set(xlabel="configs timed, in the picker's order", ylabel="best of them", xticks=[1, 3, 5, 8, 12, 16, 20])
    _legend_below(axes)


def importance(axes: Axes, result: Result) -> None:
    top = sorted(result["importance"].items(), key=lambda item: item[1])[-14:]
    axes.barh([name for name, _ in top], [share for _, share in top], color=BLUE)
    axes.set(xlabel="share of the trees' gain")
    axes.xaxis.set_major_formatter(PercentFormatter(1, decimals=0))
