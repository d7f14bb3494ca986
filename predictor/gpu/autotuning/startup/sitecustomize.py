"""`predictor run` puts this folder on PYTHONPATH, so that Python runs this file as each process starts."""

import logging
import os
import sys
from importlib.machinery import PathFinder
from importlib.util import module_from_spec


def enable(_: object) -> None:
    log = logging.getLogger("predictor.gpu.autotuning.summary")
    log.setLevel(logging.INFO)
    log.addHandler(logging.StreamHandler())
    log.propagate = False
    try:
        from predictor.gpu import enable

        enable(int(os.environ.get("TILE_PREDICTOR_TOP_K") or 0) or None)
    except ImportError as error:
        log.warning("tile-predictor: Triton tunes as usual in %s: %s", sys.executable, error)


def run_the_one_that_this_hides() -> None:
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    if (spec := PathFinder.find_spec("sitecustomize")) and spec.loader:
        sys.modules["sitecustomize"] = module = module_from_spec(spec)
        spec.loader.exec_module(module)


try:
    import wrapt

    wrapt.register_post_import_hook(enable, "triton")  # a process that never imports Triton pays nothing
except ImportError:  # then tile-predictor is not installed for this Python
    pass
run_the_one_that_this_hides()
