"""A snapshot that also undoes in-place writes to torch and NumPy arrays, as in a training step.

Nothing announces such a write, so the arrays are copied beforehand, to the host's memory.
"""

from collections.abc import Iterable
from typing import Any

import numpy as np

from jaxmagic._src.measure.snapshot import Snapshot

# The smallest arrays are copied first: a model's weights rather than a data set.
_MOST_BYTES = 2**30


class _NumpyCopy:
    def __init__(self, array: np.ndarray) -> None:
        self._array, self._values = np.asarray(array), np.array(array)

    def put_back(self) -> None:
        np.copyto(self._array, self._values)


class _TensorCopy:
    def __init__(self, tensor: Any) -> None:
        self._tensor, self._data = tensor, tensor.data
        self._values = tensor.data.to("cpu", copy=True)
        grad = tensor.grad if tensor.is_leaf else None
        self._grad, self._grad_copy = grad, _TensorCopy(grad) if _is_plain(grad) else None

    def put_back(self) -> None:
        """Through `.data`, so that an autograd graph that has saved the tensor stays valid."""
        self._data.copy_(self._values)
        # `p.data = p.data - step` gives the tensor other storage.
        if self._tensor.data_ptr() != self._data.data_ptr():
            self._tensor.data = self._data
        if self._tensor.is_leaf and self._tensor.grad is not self._grad:
            self._tensor.grad = self._grad
        if self._grad_copy:
            self._grad_copy.put_back()


def _is_plain(array: Any) -> bool:
    """Whether it is dense, in memory, and can be written element by element."""
    if isinstance(array, np.ndarray):
        owner = array if array.base is None else array.base
        return type(owner) is np.ndarray and owner.flags.owndata and array.flags.writeable
    if type(array).__name__ not in ("Tensor", "Parameter") or str(array.layout) != "torch.strided":
        return False
    special = array.is_meta or array.is_quantized or array.is_nested or array.is_inference()
    # Storage that is not torch's own, as from `from_numpy`, may be read-only or a JAX array's.
    return not special and 0 not in array.stride() and array.untyped_storage().resizable()


class HostSnapshot(Snapshot):
    """`restore` leaves these arrays alone, being called between turns. `put_back` writes them."""

    def __init__(self, variables: Iterable[tuple[dict[str, Any], str]]) -> None:
        super().__init__(variables)
        plain = [array for _, array in self.reach.host_arrays if _is_plain(array)]
        self._copies: dict[int, _NumpyCopy | _TensorCopy] = {}
        room = _MOST_BYTES
        for array in sorted(plain, key=lambda array: array.nbytes):
            if (room := room - array.nbytes) < 0:
                break
            kind = _NumpyCopy if isinstance(array, np.ndarray) else _TensorCopy
            self._copies[id(array)] = kind(array)

    def put_back(self) -> None:
        for copy in self._copies.values():
            copy.put_back()

    def close(self) -> None:
        super().close()
        self.put_back()
        self._copies.clear()

    def repeats(self) -> list[str]:
        """Each phrase ends with a name in backticks. Arrays that lie deep can share a name."""
        names = {name for name, _ in self.reach.host_arrays}
        names -= {name for name, array in self.reach.host_arrays if id(array) not in self._copies}
        return [
            phrase for phrase in super().repeats() if phrase.partition("`")[2][:-1] not in names
        ]
