"""Which kernels of a distributed job are left to Triton."""

from contextlib import suppress
from typing import Any

import torch.distributed
from torch.utils._python_dispatch import TorchDispatchMode
from triton.runtime import Autotuner

from .timing import QUANTILES, tritons_timer_made_brief

_COLLECTIVES = ("c10d", "_c10d_functional", "symm_mem")  # namespaces of PyTorch's operators


def may_wait_for_other_ranks(tuner: Autotuner) -> bool:
    """If a kernel or its timer does, the job hangs unless all ranks time the same configs.

    Such a kernel cannot use Triton's timer, which launches it a different number of times on each rank. So we try the
    author's timer on a launch of nothing, where each rank would call it under Triton, and see what it does.
    """
    is_authors = tuner._do_bench and not (tuner.num_warmups or tuner.num_reps or tuner.use_cuda_graph)
    if not (is_authors and torch.distributed.is_available() and torch.distributed.is_initialized()):
        return False
    with suppress(Exception), tritons_timer_made_brief() as given_to_tritons, _Operators() as operators:
        tuner._do_bench(lambda: None, quantiles=QUANTILES)
        return not given_to_tritons or not operators.namespaces.isdisjoint(_COLLECTIVES)
    return True


class _Operators(TorchDispatchMode):
    def __init__(self) -> None:
        super().__init__()
        self.namespaces: set[str] = set()

    def __torch_dispatch__(self, operator: Any, types: Any, args: Any = (), kwargs: Any = None) -> Any:
        self.namespaces.add(operator.namespace)
        return operator(*args, **kwargs or {})
