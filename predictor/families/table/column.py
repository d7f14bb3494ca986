"""A column of a user's table as numbers, which is what trees can read."""

import re
from collections.abc import Sequence

import numpy as np

from ...frozen import Value

FEW_WORDS = 12  # a column with no more has a number for each. Any other has one: the word's place in their order
NUMBERS_IN_A_WORD = 16  # as in "128x256x64" or "v3:64,64,8": each is likely a knob of its own


class Column:
    def __init__(self, name: str, values: Sequence[Value | None]) -> None:
        """`values` are the distinct ones of the data. None stands for an empty cell."""
        self._words = {word: place for place, word in enumerate(sorted(one for one in values if isinstance(one, str)))}
        self._flags = [None, *self._words][: 1 if len(self._words) > FEW_WORDS else None]
        in_words = (f"{name}[{place}]" for place in range(NUMBERS_IN_A_WORD))
        labels = [name, *in_words, f"{name}:place", *(f"{name}={flag}" for flag in self._flags)]
        seen = np.array([self._all_numbers(value) for value in values])
        self._kept = np.flatnonzero(np.ptp(seen, axis=0) > 0)  # what never varies teaches nothing
        self.labels = [labels[place] for place in self._kept]
        # Those that are never under 1 may be sizes or counts. Each has its largest value.
        self.counts = {
            labels[place]: seen[:, place].max()
            for place in self._kept
            if place <= NUMBERS_IN_A_WORD and seen[:, place].min() >= 1
        }

    def numbers(self, value: Value | None) -> list[float]:
        """One for each of `labels`."""
        numbers = self._all_numbers(value)
        return [numbers[place] for place in self._kept]

    def _all_numbers(self, value: Value | None) -> list[float]:
        word = value if isinstance(value, str) else ""
        in_word = [*map(float, re.findall(r"\d{1,9}", word)), *[0] * NUMBERS_IN_A_WORD][:NUMBERS_IN_A_WORD]
        place = self._words.get(word, -1) if len(self._words) > FEW_WORDS else 0
        return [0 if word else float(value or 0), *in_word, place, *(value == flag for flag in self._flags)]
