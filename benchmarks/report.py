"""From an evaluation's metrics.json: the page's size and the time to write it, and the README's picture.

python benchmarks/report.py out/all/metrics.json
"""

import json
import sys
import time
from pathlib import Path

import matplotlib
from matplotlib.figure import Figure

from predictor.evaluation import plots
from predictor.evaluation.report import render

TITLES = {"gemm": "GEMM", "conv2d": "conv"}


def main(path: Path) -> None:
    metrics = json.loads(path.read_text())
    results = [result for result in metrics["results"] if result["device"] == "h100"]
    with matplotlib.rc_context(plots.STYLE):
        figure = Figure((10, 3.1), layout="constrained")
        for part, result in zip(figure.subfigures(1, len(results)), results):
            plots.means(part.subplots(), result)
            part.suptitle(f"H100 {TITLES[result['op']]}: first pick on {result['problems']} unseen problems")
        figure.savefig(Path(__file__).parents[1] / "docs" / "results.png", dpi=130)

    # The second page lists each problem ten times: only its size and speed mean anything.
    for copies in (1, 10):
        for columns in (result["per_problem"] for result in results):
            for table in (columns, columns["scores"]):
                table.update({name: values * copies for name, values in table.items() if name != "scores"})
        start = time.perf_counter()
        page = render(metrics | {"results": results})
        print(
            f"H100 page, problems x {copies}: {len(page.encode()) / 1e6:.2f} MB in {time.perf_counter() - start:.1f} s"
        )


if __name__ == "__main__":
    main(Path(sys.argv[1]))
