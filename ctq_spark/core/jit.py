"""How inner loops are compiled."""

from collections.abc import Callable
from typing import Any, TypeVar, cast

import numba

Function = TypeVar("Function", bound=Callable[..., Any])


def _compiler(**options: Any) -> Callable[[Function], Function]:
    def compile_lazily(function: Function) -> Function:
        try:
            return cast(Function, numba.njit(cache=True, nogil=True, error_model="numpy", **options)(function))
        except RuntimeError:
            # numba finds no place for its cache when the package is imported from a wheel on --py-files.
            return cast(Function, numba.njit(nogil=True, error_model="numpy", **options)(function))

    return compile_lazily


# Kernels are serial, since Spark supplies the parallelism.
kernel = _compiler()

# May reorder sums, so that they vectorise.
vector_kernel = _compiler(fastmath={"reassoc", "contract", "nsz", "arcp"})
