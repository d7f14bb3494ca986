"""An evaluation in words and tables, shared by the terminal and the page."""

from typing import Any

from tabulate import tabulate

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


def answer(result: dict[str, Any], winners_only: bool) -> str:
    """To "should I switch?": no more than the interval allows, and never yes on problems that the model has seen."""
    if lead_baseline(result) is None or result["trained_on"]:
        return "Cannot tell"
    low, high = result["pickers"][lead_baseline(result)]["model_gain"]["interval"]
    even = 0 if winners_only else 1
    return "Yes" if low > even else "No" if high < even else "Too close to call"


def verdicts(metrics: dict[str, Any], result: dict[str, Any]) -> list[str]:
    """Against the user's baseline, and against the strongest."""
    names = dict.fromkeys(filter(None, (lead_baseline(result), result["strongest_baseline"])))
    return [_verdict(metrics["data"], result, name) for name in names] or ["There is too little data for a baseline."]


def _verdict(data: dict[str, Any], result: dict[str, Any], baseline: str) -> str:
    change, whose = result["pickers"][baseline]["model_gain"], f"the strongest baseline ({baseline})"
    (low, high), whose = change["interval"], baseline if baseline == USERS_BASELINE else whose
    if data["winners_only"]:
        return (
            f"Against {whose}, agreement on {data['agreement_on']} changes by "
            f"{100 * change['mean']:+.1f} points (95% interval {100 * low:+.1f} to {100 * high:+.1f}). "
            f"It is lost on {change['worse']:,} of {change['problems']:,} problems and won on {change['better']:,}."
        )
    return (
        f"The model's picks run {change['mean']:.3f} times as fast as those of {whose} (95% interval "
        f"{low:.3f} to {high:.3f}). {change['worse']:,} of {change['problems']:,} problems get over 5% slower, "
        f"and {change['better']:,} over 5% faster."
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
    winners_only, parts = metrics["data"]["winners_only"], []
    for result in metrics["results"]:
        headers, rows = picker_table(result, winners_only)
        lines = [
            f"{result['device']} {result['op']}, {metrics['data']['kernel']} kernel: {metrics['split']}",
            *verdicts(metrics, result),
            tabulate(rows, headers, disable_numparse=True),
            *(f"The model did not answer {count} problems: {why}." for why, count in result["fallbacks"].items()),
            *(
                f"Limit on {limit['limit']}: prunes {limit['pruned']:,} results and {limit['winners_lost']} winners"
                + (f"; the best pruned reaches {limit['best_efficiency']:.3f}." if limit["best_efficiency"] else ".")
                for limit in result["limits"]
                if limit["pruned"]
            ),
            *caveats(metrics, result),
        ]
        parts.append("\n".join(lines))
    return "\n\n".join(parts)
