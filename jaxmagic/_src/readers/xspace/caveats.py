"""What a trace cannot tell, and why."""

from collections.abc import Sequence

from jaxmagic._src.model.profile import Op
from jaxmagic._src.model.record import Finding
from jaxmagic._src.readers.xspace.trace import Trace

_NO_DEVICE_EVENTS = {
    "gpu": (
        "The usual cause on NVIDIA is that CUPTI could not be loaded, is not permitted, or is held "
        "by another profiler such as Nsight; on AMD, that ROCm's tracer is missing.",
        "Look for CUPTI or rocprofiler errors in the terminal that runs Python. Install the "
        "`nvidia-cuda-cupti` package that matches JAX's CUDA, and do not run under `nsys`. "
        "CUPTI_ERROR_INSUFFICIENT_PRIVILEGES needs the driver option "
        "NVreg_RestrictProfilingToAdminUsers=0.",
    ),
    "tpu": (
        "The usual cause is a trace that began before the TPU backend did.",
        "Call `jax.devices()` before the profile starts.",
    ),
}


def findings(trace: Trace, backend: str | None, ops: Sequence[Op]) -> list[Finding]:
    found = [
        Finding(code="profiler-message", severity="note", message=f"XLA's profiler says: {text}")
        for text in dict.fromkeys(trace.problems)
    ]
    if lacks_device_events(trace, backend):
        cause, fix = _NO_DEVICE_EVENTS[backend or ""]
        message = f"Programs were launched, but the trace has no {str(backend).upper()} events, "
        message += f"so op times are unknown. {cause}"
        found.append(Finding(code="no-device-events", severity="warning", message=message, fix=fix))
    if any(op.name.startswith("command_buffer") and op.kind == "op" for op in ops):
        found.append(
            Finding(
                code="command-buffers",
                severity="note",
                message="Some kernels ran in a CUDA graph and carry its name, `command_buffer`, in "
                "place of their op's. Their times are right, but their lines are not known.",
                fix="For a profile by line, start Python with "
                "`XLA_FLAGS=--xla_gpu_enable_command_buffer=`.",
            )
        )
    return found


def lacks_device_events(trace: Trace, backend: str | None) -> bool:
    """Whether programs were launched that ran neither on the accelerator nor on the CPU."""
    return backend in _NO_DEVICE_EVENTS and trace.launch_count > 0 and not len(trace.work)


def unknown(trace: Trace, ops: Sequence[Op]) -> dict[str, str]:
    reasons = {}
    real = [op for op in ops if op.kind == "op"]
    if any(op.flops is None for op in real):
        reasons["ops.flops"] = "counted only for matmuls and convolutions, from their shapes"
    if any(op.shapes is None for op in real):
        reasons["ops.shapes"] = "the trace lacks the HLO of some programs"
    if real and all(op.location is None for op in real):
        has_hlo = any(program.hlo for program in trace.programs)
        reasons["lines"] = (
            "no op has a frame outside Python's installed packages"
            if has_hlo
            else "the trace has no HLO; JAX's .xplane.pb file has, and its .trace.json.gz has not"
        )
    return reasons


def estimated(ops: Sequence[Op]) -> tuple[str, ...]:
    marks = {
        "ops.flops": any(op.flops for op in ops),
        "lines.borrowed_ns": any(op.location_borrowed for op in ops),
    }
    return tuple(name for name, applies in marks.items() if applies)
