"""hipBLASLt's lookup as a baseline."""

from functools import cache

from ...data.dataset import Dataset, Sweep
from ...device import Device
from ...evaluation.pickers import Answer, Picker, alike_in, neighbours_picks, shared_by_time
from ...problem import Signature
from .grid import Grid, blas_size


def grid_based(training: Dataset) -> Picker:
    """In a table of the training problems."""
    alike, family = alike_in(training), training.family

    @cache
    def grid(device: Device, signature: Signature, dtype: str) -> Grid[Sweep]:
        sweeps = alike(device, signature)
        own = [s for s in sweeps if s.problem.dtype == dtype and s.notes.workload != "Equality"]
        return Grid((blas_size(sweep.problem), sweep) for sweep in own or sweeps)

    def pick(sweep: Sweep) -> Answer:
        problem = sweep.problem
        found = grid(sweep.device, family.signature(problem), problem.dtype).lookup(
            blas_size(problem), lambda near: not training.metadata.tuner_chose or shared_by_time(near, sweep).size > 0
        )
        return neighbours_picks(training, [found[1]] if found else [], sweep)

    return pick
