"""How much arithmetic an equation asks for. Good enough to rank equations, and no more."""

import math
from typing import Any

_FREE = frozenset(
    {"reshape", "squeeze", "expand_dims", "broadcast_in_dim", "transpose", "slice", "split"}
    | {"convert_element_type", "copy", "iota", "stop_gradient", "empty", "empty2", "unstack"}
)
_CUBIC = frozenset(
    {"cholesky", "lu", "qr", "geqrf", "householder_product", "svd", "eig", "eigh", "schur"}
    | {"triangular_solve", "custom_linear_solve"}
)
_SCANS = ("reduce", "arg", "cum", "top_k")


def work_of(equation: Any, output_size: int) -> int:
    name = equation.primitive.name
    if name in _FREE:
        return 0
    if name == "dot_general":
        (contracted, _), _ = equation.params["dimension_numbers"]
        shape = equation.invars[0].aval.shape
        return int(2 * output_size * math.prod(shape[axis] for axis in contracted))
    if name == "conv_general_dilated":
        kernel = equation.invars[1].aval.shape
        features = kernel[equation.params["dimension_numbers"].rhs_spec[0]]
        return int(2 * output_size * math.prod(kernel) // max(features, 1))
    if name in ("sort", "fft"):
        return output_size * output_size.bit_length()
    if name in _CUBIC:
        shape = max((getattr(v.aval, "shape", ()) for v in equation.invars), key=math.prod)
        return int(math.prod(shape) * min(shape[-2:], default=1))
    if name.startswith(_SCANS):
        return int(math.prod(getattr(equation.invars[0].aval, "shape", ())))
    if name == "dynamic_update_slice" or name.startswith("scatter"):
        update = equation.invars[1 if name == "dynamic_update_slice" else 2]
        return int(math.prod(update.aval.shape))
    return output_size
