"""A dataset as a learner sees it: features and targets for pairs of a sweep and a config."""

from collections import defaultdict

import numpy as np
from scipy import sparse

from ..data.dataset import Dataset
from ..kernels import get_kernel
from ..kernels.base import tiles_table
from ..kernels.tiling import Facts, Tiles
from ..model.features import model_features, shape_features
from ..model.formulas import stacked


class Examples:
    """Sweeps and configs go by their numbers. Features are computed on demand, since all would take gigabytes."""

    def __init__(self, dataset: Dataset, share_of_peak: float = 1) -> None:
        self.dataset, self.kernel, self.share_of_peak = dataset, get_kernel(dataset.metadata.kernel), share_of_peak
        self.signatures = [self.kernel.signature(sweep.problem) for sweep in dataset.sweeps]
        self._facts = np.array([Facts.of(sweep.problem, sweep.device, share_of_peak) for sweep in dataset.sweeps]).T
        self._knobs = self.kernel.knobs_with(dataset.knobs)

        # What a config needs of a device depends on the signature, so each pair of those has its own table.
        alike = defaultdict(list)
        for number, sweep in enumerate(dataset.sweeps):
            alike[self.signatures[number], sweep.device].append(number)
        self._tables = np.ones((len(alike), len(dataset.configs), Tiles.columns(self._knobs)))
        self._table_of = np.empty(len(dataset.sweeps), np.intp)
        for table, ((signature, device), numbers) in enumerate(alike.items()):
            known = np.zeros(len(dataset.configs), bool)
            for number in numbers:
                known[self.targets(number)[0]] = True
            configs = [dataset.configs[index] for index in np.flatnonzero(known)]
            self._tables[table, known] = tiles_table(self.kernel, signature, device, configs, self._knobs)
            self._table_of[numbers] = table

        shapes = shape_features(Facts._make(self._facts))
        self.shape_names, self.shapes = list(shapes), stacked(shapes.values(), len(dataset.sweeps)).T.copy()
        self.names = list(self._named_features(np.zeros(1, np.intp), np.zeros(1, np.intp)))

    def targets(self, sweep: int) -> tuple[np.ndarray, np.ndarray]:
        return self.dataset.labels.targets(self.dataset, self.dataset.sweeps[sweep])

    def features(self, sweeps: np.ndarray, configs: np.ndarray) -> np.ndarray:
        """float32 [feature, pair], in the order of `names`."""
        return stacked(self._named_features(sweeps, configs).values(), len(configs))

    def _named_features(self, sweeps: np.ndarray, configs: np.ndarray) -> dict[str, np.ndarray]:
        table = np.ascontiguousarray(self._tables[self._table_of[sweeps], configs].T)
        facts = Facts._make(self._facts.take(sweeps, axis=1))
        return model_features(self.kernel, facts, Tiles.from_table(table, self._knobs))


def target_matrix(dataset: Dataset, floor: float) -> sparse.csr_array:
    """Sweeps by configs, with the targets that are above `floor`."""
    every = (dataset.labels.targets(dataset, sweep) for sweep in dataset.sweeps)
    rows = [(configs[targets > floor], targets[targets > floor]) for configs, targets in every]
    starts = np.cumsum([0, *(len(configs) for configs, _ in rows)])
    configs, targets = map(np.concatenate, zip(*rows))
    return sparse.csr_array((targets, configs, starts), shape=(len(rows), len(dataset.configs)))
