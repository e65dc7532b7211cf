"""Reads a call of a jitted function, as the user wrote it, from the frames of JAX and its wrappers.

The names of these frames and their variables are private. Where one has changed, no call is found,
and the caller says that the cause is unknown.
"""

import functools
import inspect
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from types import CodeType, FrameType
from typing import Any, Literal

import jax

Style = Literal["jit", "equinox", "nnx", "pmap", "loop"]
ReadVariables = Callable[[FrameType], Mapping[str, Any]]

JAX_FOLDER = jax.__file__.removesuffix("__init__.py")
_CONTROL_FLOW = JAX_FOLDER + os.sep.join(("_src", "lax", "control_flow"))  # noqa: PTH118
_EQUINOX = os.sep.join(("equinox", "_jit.py"))  # noqa: PTH118
_NNX = os.sep.join(("nnx", "transforms", "compilation.py"))  # noqa: PTH118

LOOP_PRIMITIVES = ("scan", "while", "cond")
# The parameters of each function that hold the user's functions, and those that hold the data.
_LOOPS = {
    "scan": (("f",), ("init", "xs", "length", "reverse", "unroll")),
    "map": (("f",), ("xs", "batch_size")),
    "fori_loop": (("body_fun",), ("init_val",)),
    "while_loop": (("body_fun", "cond_fun"), ("init_val",)),
    "cond": (("true_fun", "false_fun"), ("operands",)),
    "_cond": (("true_fun", "false_fun"), ("operands",)),
    "switch": (("branches",), ("operands",)),
}
_LOOP_SETTINGS = ("length", "reverse", "unroll", "batch_size", "trips")
_OPTIONS = (
    "static_argnums",
    "static_argnames",
    "donate_argnums",
    "donate_argnames",
    "in_shardings_leaves",
    "out_shardings_leaves",
    "device",
    "backend",
    "keep_unused",
    "compiler_options_kvs",
)


@dataclass(eq=False)
class JitCall:
    """It holds the user's arguments, so never keep one."""

    style: Style
    # One function, except for the branches of a cond and the two halves of a while loop.
    functions: tuple[Any, ...]
    args: Sequence[Any] = ()
    kwargs: Mapping[str, Any] = field(default_factory=dict)
    static_numbers: Sequence[int] = ()
    static_names: Sequence[str] = ()
    # What tells two jits of one function apart. For a loop, its name in `jax.lax`.
    options: str = ""
    # The object that JAX keys its cache on, if that is not the function.
    cache_key: Any = None

    def arguments(self) -> Iterator[tuple[str, Any, bool]]:
        """Each argument's name and value, and whether it is declared static."""
        names = positional_names(self.functions[0], len(self.args))
        numbers = {n % len(self.args) for n in self.static_numbers if self.args and n < len(names)}
        for number, (name, value) in enumerate(zip(names, self.args, strict=True)):
            yield name, value, number in numbers
        for name, value in self.kwargs.items():
            yield name, value, name in self.static_names


def positional_names(function: Any, count: int) -> list[str]:
    try:
        parameters = list(inspect.signature(function).parameters.values())
    except (TypeError, ValueError):
        parameters = []
    names = [p.name for p in parameters if p.kind in (p.POSITIONAL_ONLY, p.POSITIONAL_OR_KEYWORD)]
    rest = next((p.name for p in parameters if p.kind == p.VAR_POSITIONAL), "args")
    return [*names, *(f"{rest}[{n}]" for n in range(count - len(names)))][:count]


def layers(function: Any) -> list[Any]:
    """A function, then what it wraps, down to the innermost."""
    found = [function]
    while len(found) < 16:
        outer = found[-1]
        if isinstance(outer, functools.partial):
            inner = outer.func
        else:
            inner = getattr(outer, "__func__", None) or getattr(outer, "__wrapped__", None)
        if not callable(inner):
            break
        found.append(inner)
    return found


def code_of(layer: Any) -> CodeType | None:
    """The code of a function or of a callable object."""
    code = getattr(layer if inspect.isfunction(layer) else type(layer).__call__, "__code__", None)
    return code if isinstance(code, CodeType) else None


def is_jax_file(file: str) -> bool:
    return file.startswith(JAX_FOLDER)


def is_plumbing(frame: FrameType) -> bool:
    """Whether the frame only carries a call on to JAX."""
    file = frame.f_code.co_filename
    return is_jax_file(file) or file.endswith((_EQUINOX, _NNX))


def is_backward(frames: Sequence[FrameType]) -> bool:
    return any(frame.f_code.co_name.startswith("backward_pass") for frame in frames)


def running_jaxpr(frames: Sequence[FrameType], read: ReadVariables) -> Any:
    """The open jaxpr of the program that these frames are about to run, or None."""
    for frame in frames:
        if frame.f_code.co_name == "_pjit_call_impl_python":
            return getattr(read(frame).get("jaxpr"), "jaxpr", None)
    return None


def is_ahead_of_time(frames: Sequence[FrameType]) -> bool:
    return any(f.f_code.co_filename == JAX_FOLDER + f"_src{os.sep}stages.py" for f in frames)


def find_call(frames: Sequence[FrameType], read: ReadVariables) -> JitCall | None:
    """The innermost call in `frames`, which are library frames from the inside out."""
    try:
        for index, frame in enumerate(frames):
            code = frame.f_code
            if code.co_name.startswith("backward_pass"):
                return None
            if code.co_name in ("cache_miss", "jit_trace") and is_jax_file(code.co_filename):
                call = _jit_call(read(frame))
                if any(
                    is_jax_primitive(f) and f.__name__ in LOOP_PRIMITIVES for f in call.functions
                ):
                    return find_loop(frames[index + 1 :], read) or call
                return _outer_call(call, frames[index + 1 :], read)
    except (KeyError, AttributeError):
        pass
    return None


def is_jax_primitive(function: Any) -> bool:
    return inspect.isfunction(function) and "_apply_primitive" in vars(function)


def _jit_call(variables: Mapping[str, Any]) -> JitCall:
    args, kwargs = variables["args"], variables["kwargs"]
    if "prepare_pmap_fn" in variables:  # JAX 0.7.2
        function, _, _, static, *_ = variables["prepare_pmap_fn"].args
        return JitCall("pmap", (function,), args, kwargs, static)
    if "jit_func" in variables:
        function, info = variables["jit_func"]._fun, variables["jit_func"]._jit_info
    else:
        function, info = variables["fun"], variables["jit_info"]
    options = repr([getattr(info, name, None) for name in _OPTIONS])
    static = info.static_argnums, info.static_argnames
    return JitCall("jit", (function,), args, kwargs, *static, options)


def _outer_call(call: JitCall, frames: Sequence[FrameType], read: ReadVariables) -> JitCall:
    """Wrappers repack the arguments, and their own frames have them as they were given."""
    frame = next((f for f in frames if not _is_boundary(f)), None)
    if frame is None:
        return call
    file, name = frame.f_code.co_filename, frame.f_code.co_name
    if file.endswith(_EQUINOX) and name == "_call":
        given = read(frame)
        wrapper = given["jit_wrapper"]
        options = repr((wrapper.donate_first, wrapper.donate_rest))
        return JitCall(
            "equinox", (wrapper.__wrapped__,), given["args"], given["kwargs"], options=options
        )
    if file.endswith(_NNX) and name == "__call__":
        given = read(frame)
        call.style, call.cache_key = "nnx", call.functions[0]
        call.functions, call.args, call.kwargs = (
            (given["self"].fun,),
            given["args"],
            given["kwargs"],
        )
    elif is_jax_file(file) and file.endswith("pmap.py") and name == "wrapped":
        given = read(frame)
        infer = inspect.getclosurevars(given["infer_params"]).nonlocals
        static = infer["static_broadcasted_tuple"]
        return JitCall("pmap", (infer["fun"],), given["args"], given["kwargs"], static)
    return call


def _is_boundary(frame: FrameType) -> bool:
    return frame.f_code.co_name == "reraise_with_filtered_traceback"


def find_loop(frames: Sequence[FrameType], read: ReadVariables) -> JitCall | None:
    """The outermost of the control-flow functions that `frames` start in."""
    found = None
    for frame in frames:
        code = frame.f_code
        if not is_jax_file(code.co_filename) or code.co_name.startswith("backward_pass"):
            break
        if code.co_name in _LOOPS and code.co_filename.startswith(_CONTROL_FLOW):
            found = _loop_call(code.co_name, read(frame)) or found
    return found


def _loop_call(name: str, given: Mapping[str, Any]) -> JitCall | None:
    bodies, data = _LOOPS[name]
    if bodies[0] not in given:
        return None
    functions = tuple(given["branches"] if name == "switch" else (given[b] for b in bodies))
    kwargs = {key: given[key] for key in data if key in given}
    if name == "fori_loop" and given.get("use_scan"):
        kwargs["trips"] = int(given["upper_"]) - int(given["lower_"])
    return JitCall("loop", functions, (), kwargs, (), _LOOP_SETTINGS, name.lstrip("_"))
