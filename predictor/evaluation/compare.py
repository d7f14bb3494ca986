"""Two pickers, problem by problem, with the losers shown as plainly as the mean."""

import re
from dataclasses import dataclass

import numpy as np
from tabulate import tabulate

from ..data.dataset import Dataset
from ..data.labels import TIMINGS
from ..errors import InputError
from .kinds import in_order, size_classes
from .scoring import Scores, average, gain, is_worse
from .summary import interval_text

WORST_SHOWN = 10


@dataclass(frozen=True)
class Comparison:
    dataset: Dataset
    names: tuple[str, str]
    old: Scores
    new: Scores

    @staticmethod
    def where_both_apply(dataset: Dataset, names: tuple[str, str], old: Scores, new: Scores) -> "Comparison":
        rows = np.flatnonzero(~np.isnan(old.first + new.first))
        if not len(rows):
            raise InputError(f"{names[0]} and {names[1]} answer no problem in common")
        return Comparison(dataset.subset(dataset.sweeps[row] for row in rows), names, old.only(rows), new.only(rows))

    def classes(self) -> dict[str, np.ndarray]:
        labels = size_classes(self.dataset.sweeps)
        return {name: np.array(labels) == name for name in in_order(labels)} | {"all": np.ones(len(labels), bool)}

    def loss(self, members: np.ndarray) -> float:
        """How much more time the new picks take; for winners, the share of agreement that is lost."""
        old, new = (average(self.dataset, scores.first[members]) for scores in (self.old, self.new))
        return float(self.dataset.labels.regression(old, new))

    def losses(self) -> np.ndarray:
        """The same for each problem."""
        return np.asarray(self.dataset.labels.regression(self.old.first, self.new.first))

    def failures(self, class_threshold: float, problem_threshold: float) -> list[str]:
        """Classes are judged one by one, since an average hides a class that got slower."""
        losses = {name: self.loss(members) for name, members in self.classes().items() if name != "all"}
        found = [f"{name} loses {loss:.1%}" for name, loss in losses.items() if loss > class_threshold]
        if count := (self.losses() > problem_threshold).sum():
            found.append(f"{count} problems lose over {problem_threshold:.0%}")
        return found

    def text(self, markdown: bool = False) -> str:
        dataset, (old, new) = self.dataset, (self.old.first, self.new.first)
        timed, safe = dataset.labels is TIMINGS, _escaped if markdown else str
        losses = self.losses()
        worse, better = is_worse(dataset, new, old), is_worse(dataset, old, new)
        rows = [
            [
                name,
                members.sum(),
                *(f"{average(dataset, values[members]):.3f}" for values in (old, new)),
                f"{self.loss(members):+.1%}",
                (worse & members).sum(),
                (better & members).sum(),
                *([f"{1 + losses[members].max():.2f}x"] if timed else []),
            ]
            for name, members in self.classes().items()
        ]
        headers = ["size", "problems", "A", "B"]
        headers += ["B's time", "5% slower", "5% faster", "worst"] if timed else ["agreement lost", "lost", "won"]
        change, style = gain(dataset, new, old), "github" if markdown else "simple"
        parts = [
            f"A: {safe(self.names[0])}. B: {safe(self.names[1])}. {dataset.labels.score_name.capitalize()} on "
            f"{safe(', '.join(dataset.device_names))} {dataset.labels.name} "
            f"of the {safe(dataset.metadata.kernel)} kernel.",
            f"B's {'speed over' if timed else 'agreement less'} A's: {change['mean']:.3f} ({interval_text(change)}). "
            f"{worse.sum():,} of {len(worse):,} problems {'get over 5% slower' if timed else 'lose their agreement'}.",
            tabulate(rows, headers, style, disable_numparse=True),
        ]
        if worse.any():
            losers = [
                [
                    *map(safe, (dataset.sweeps[i].device.name, dataset.sweeps[i].problem)),
                    *map(safe, (self.old.picks[i], self.new.picks[i])),
                    (f"{1 + losses[i]:.2f}x" if timed else "") + " (unmeasured)" * bool(self.new.unmeasured[i]),
                ]
                for i in np.argsort(-losses, kind="stable")[: min(WORST_SHOWN, worse.sum())]
            ]
            parts.append(tabulate(losers, ["device", "worst regressions", "A's pick", "B's pick", "B's time"], style))
        for label, scores in zip("AB", (self.old, self.new)):
            if scores.unmeasured.any():
                rule = "the nearest measured config stands in" if scores.substituted else "they count as the slowest"
                parts.append(f"{scores.unmeasured.sum()} of {label}'s picks have no measurement: {rule}.")
        return "\n\n".join(parts)


def _escaped(text: object) -> str:
    """Names stay text in Markdown."""
    return re.sub(r"([\\`*_\[\]<>|&#~!])", r"\\\1", " ".join(str(text).split()))
