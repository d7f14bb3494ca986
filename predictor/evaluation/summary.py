"""An evaluation in words and tables, shared by the terminal and the page."""

from collections.abc import Callable
from typing import Any

LEAST_GROUPS = 5  # for an interval. Resampling fewer gives one that is far too narrow, and for one group a point
VENDOR_LIBRARY = "vendor library"  # its name among a result's references
USERS_BASELINE = "your baseline"  # and this among its pickers
GROUPS = {
    "layer": "all problems with one (N, K), or one conv layer at any batch, on any device",
    "cell": "all problems with one (M, N)",
    "sorted": "all problems with the same three dimensions in any order",
    "library": "all launches of one library's kernels",
}
AGREEMENT_TITLES = {
    "macro_tile": "macro tile",
    "tile_and_depth": "+ block_k",
    "tile_depth_warps_stages": "+ warps, stages",
    "exact": "every knob",
    "tile_and_depth_in_top_3_tiles": "tile + block_k in top 3",
}


def lead_baseline(result: dict[str, Any]) -> str | None:
    """The one that the model is held against: the user's own, or else the strongest."""
    return result.get("lead_baseline", result["strongest_baseline"])


def picker_table(result: dict[str, Any], winners_only: bool) -> tuple[list[str], list[list[Any]]]:
    if winners_only:
        levels = result["pickers"]["model"]["agreement"]
        return ["agreement with the tuner", "problems", *(AGREEMENT_TITLES[level] for level in levels)], [
            [name, row["problems"], *(f"{row['agreement'][level]:.1%}" for level in levels)]
            for name, row in result["pickers"].items()
        ]
    columns = {
        "mean": "geomean",
        "p10": "P10",
        "p5": "P5",
        "p1": "P1",
        "worst": "worst",
        "top3": "top 3",
        "top5": "top 5",
    }
    rows = [
        [
            name
            + (f" (times {row['timings']})" if row.get("timings") else "")
            + "*" * row.get("nearest_substituted", 0),
            row["problems"],
            *(f"{row[key]:.3f}" if key in row else "" for key in columns),
            row.get("unmeasured_picks", ""),
        ]
        for name, row in (result["pickers"] | result["references"]).items()
    ]
    return ["efficiency", "problems", *columns.values(), "unmeasured"], rows


def title(metrics: dict[str, Any], result: dict[str, Any]) -> str:
    """A kernel whose problems are neither GEMMs nor convs goes by its own name."""
    return f"{result['device']} {metrics['data']['kernel'] if result['op'] == 'custom' else result['op']}"


def interval_text(figures: dict[str, Any], shown: Callable[[float], str] = "{:.3f}".format) -> str:
    if figures["groups"] < LEAST_GROUPS:
        return f"no interval, which takes {LEAST_GROUPS} groups of problems: there are {figures['groups']}"
    return "95% interval {} to {}".format(*map(shown, figures["interval"]))


def answer(result: dict[str, Any], winners_only: bool) -> str:
    """To "should I switch?": no more than the interval allows, and never yes on problems that the model has seen."""
    if (baseline := lead_baseline(result)) is None or result["trained_on"]:
        return "Cannot tell"
    if (change := result["pickers"][baseline]["model_gain"])["groups"] < LEAST_GROUPS:
        return "Cannot tell"
    (low, high), even = change["interval"], 0 if winners_only else 1
    return "Yes" if low > even else "No" if high < even else "Too close to call"


def verdicts(metrics: dict[str, Any], result: dict[str, Any]) -> list[str]:
    """Sentences on how the model does: alone, against the user's baseline, and against the strongest."""
    names = dict.fromkeys(filter(None, (lead_baseline(result), result["strongest_baseline"])))
    sentences = [sentence for name in names for sentence in _verdict(metrics["data"], result, name)]
    return [_standing(metrics, result), *(sentences or ["There is too little data for a baseline."])]


def _verdict(data: dict[str, Any], result: dict[str, Any], baseline: str) -> tuple[str, str]:
    change = result["pickers"][baseline]["model_gain"]
    whose = baseline if baseline == USERS_BASELINE else f"the strongest baseline, {baseline}"
    if data["winners_only"]:
        return (
            f"Agreement is {_in_points(change['mean'])} points against {whose} ({interval_text(change, _in_points)}).",
            f"It is lost on {change['worse']:,} of {change['problems']:,} problems, and won on {change['better']:,}.",
        )
    return (
        f"Its picks run {change['mean']:.3f} times as fast as those of {whose} ({interval_text(change)}).",
        f"{change['better']:,} of {change['problems']:,} problems get over 5% faster, "
        f"and {change['worse']:,} over 5% slower.",
    )


def _in_points(share: float) -> str:
    return f"{100 * share:+.1f}"


def _standing(metrics: dict[str, Any], result: dict[str, Any]) -> str:
    model, problems = result["pickers"]["model"], f"{result['problems']:,} problems"
    problems += "" if result["trained_on"] else " that it never saw"
    if metrics["data"]["winners_only"]:
        return (
            f"On {problems}, the model agrees with the tuner's {metrics['data']['agreement_on']} "
            f"in {model['mean']:.1%}. That is no speed-up, since the data has no times."
        )
    return (
        f"On {problems}, the model's pick reaches {model['mean']:.1%} of the best config's speed, "
        f"and {model['worst']:.0%} at worst."
    )


def caveats(metrics: dict[str, Any], result: dict[str, Any]) -> list[str]:
    rows = result["pickers"].values()
    notes = {
        f"The model trained on {result['trained_on']:,} of these {result['problems']:,} problems, or on their layers: "
        "its figures are optimistic.": result["trained_on"],
        "The data has winners and no times: agreement is not a speed-up.": metrics["data"]["winners_only"],
        "Problems have different candidates, and pickers rank only those that were measured.": metrics["data"][
            "tuner_chose"
        ],
        "* Its picks often lack a measurement, so the nearest measured config stands in. Otherwise such a pick counts "
        "as the problem's slowest.": any(row["nearest_substituted"] for row in rows),
        "Published heuristics' configs were timed in these kernels, not their own, and of them only "
        "nvMatmulHeuristics can split K.": any(row["published"] for row in rows),
        "The vendor library is no picker. Its figure is the best config's time over its own, so it exceeds 1 where it "
        "beats every config.": VENDOR_LIBRARY in result["references"],
        "The noise ceiling is a second sweep's winner, scored on the first, over all repeated problems. Top 3 and 5 "
        "are chosen and scored on one sweep, so they can exceed it.": "noise ceiling" in result["references"],
    }
    return [note for note, applies in notes.items() if applies]


def terminal_text(metrics: dict[str, Any]) -> str:
    """Each answer with its reasons. Of the caveats it has only the one that voids them, and the page has all."""
    parts = []
    for result in metrics["results"]:
        reasons = verdicts(metrics, result)
        reasons += caveats(metrics, result)[:1] if result["trained_on"] else []
        if declined := sum(result["fallbacks"].values()):
            reasons.append(f"The model left {declined:,} of the problems to its fallback.")
        verdict = answer(result, metrics["data"]["winners_only"])
        parts.append(
            "\n  ".join([f"Should you switch to the model for {title(metrics, result)}? {verdict}.", *reasons])
        )
    return "\n\n".join(parts)
