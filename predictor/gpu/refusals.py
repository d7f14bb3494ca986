"""The errors with which Triton turns one config down, where another may work."""

import re

from triton.compiler.errors import CompilationError, CompileTimeAssertionFailure
from triton.runtime.errors import OutOfResources, PTXASError

REFUSALS = (OutOfResources, PTXASError, CompileTimeAssertionFailure)
_MISHAP = re.compile(r"(?i)error code -(9|15)\b|out of memory|memory allocation|no space left")  # -9: ptxas was killed


def is_the_configs_fault(error: BaseException) -> bool:
    """Whether a compile would fail like this on any machine, and not for want of memory, disk or luck."""
    if isinstance(error.__cause__, MemoryError | OSError):  # Triton's front end wraps whatever it meets
        return False
    is_a_verdict = isinstance(error, (*REFUSALS, CompilationError)) or "PassManager::run failed" in str(error)
    return is_a_verdict and not _MISHAP.search(str(error))
