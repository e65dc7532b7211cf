"""What the name of a torch event says: its kind, its category, and the source line in it."""

import re
import sys
from collections.abc import Callable, Iterable
from functools import lru_cache

from jaxmagic._src.model.profile import OpKind
from jaxmagic._src.model.record import Category, Location
from jaxmagic._src.readers.categories import kernel_category

STEP = "ProfilerStep*"

# Gives a frame the name and text that the user knows it by, such as In[3] for a cell's file,
# or gives None for a library's.
Locate = Callable[[Location], Location | None]

# Matched against the whole name, less its namespace and affixes. The first match wins.
_OP_PATTERNS: dict[Category, str] = {
    "attention": r".*(attention|scaled_dot_product).*|transform_bias_rescale_qkv"
    r"|transformer_encoder_layer_fwd",
    "conv": r".*conv(?!ert).*|im2col|col2im",
    "matmul": r"((int|scaled|grouped|sparse|addb?|baddb|b|s)_?)*mm|addmm_activation|(add)?mv|addr"
    r"|v?dot|.*matmul|\w*linear(_pointwise)?|einsum|tensordot|inner|outer|ger"
    r"|linalg_(multi_dot|vecdot)|.*(rnn|lstm|gru)(_layer|_cell|_tanh|_relu)?|weight_\w+pack_mm.*",
    "linalg": r"linalg_(?!\w*norm).*|cholesky.*|triangular_solve|lu(_solve|_unpack)?|svd|qr|geqrf"
    r"|ormqr|inverse|pinverse|s?(log)?det|matrix_(exp|power)|fft_.*|i?stft",
    "random": r"rand(n|int|perm)?(_like)?|random|normal|log_normal|uniform|bernoulli|multinomial"
    r"|exponential|geometric|poisson|cauchy|standard_gamma|.*dropout|masked_scale",
    "reduction": r"(nan)?(sum|mean|median|quantile)|prod|(arg|a|cum)?(max|min)|aminmax|all|any"
    r"|(var|std)(_mean)?|cum(sum|prod)|log(cum)?sumexp|.*softmax|.*norm(_.*)?|.*pool.*|.*loss.*"
    r"|.*cross_entropy.*|kl_div|count_nonzero|bincount|histc|trace|mode|equal|c?dist|sum_to_size",
    "indexing": r"(unsafe_)?index.*|gather|scatter.*|\w+_scatter|embedding.*|take(_along_dim)?|put"
    r"|(arg)?sort|topk|kthvalue|masked_select|nonzero|unique.*|searchsorted|bucketize|one_hot"
    r"|repeat_interleave|upsample.*|grid_sampler.*",
    "data-movement": r"copy(_from)?|to(_copy)?|type_as|clone|contiguous|cat|concat|[hvd]?stack"
    r"|.*pad(_nd|[123]d)?|fill|zero|(new_)?(zeros|ones|full|empty)(_like|_strided|_permuted)?"
    r"|arange|linspace|eye|scalar_tensor|repeat|tile|flip|roll|(unsafe_)?view(_as.*)?"
    r"|reshape(_as|_alias)?|(un)?flatten|t|m[th]|numpy_t|transpose|swapaxes|movedim|permute"
    r"|expand(_as)?|broadcast_(to|tensors)|(un)?squeeze|slice|select|narrow|diagonal|unfold"
    r"|(unsafe_)?(split(_with_sizes)?|chunk)|unbind|as_strided|alias|detach|lift_fresh|set"
    r"|resize(_as)?|resolve_(conj|neg)|pin_memory|item|local_scalar_dense|pixel_(un)?shuffle"
    r"|.*reorder.*",
    "elementwise": r"add|r?sub|mul|div|(true|floor)_divide|addc(mul|div)|neg|abs|sg?n|sign|pow"
    r"|square|r?sqrt|reciprocal|exp(2|m1)?|log(2|10|1p|it|addexp)?|xlogy|a?(sin|cos|tan)h?|atan2"
    r"|erf(c|inv)?|[ld]i?gamma|(log_|hard)?sigmoid|(leaky_|p|r)?relu6?|[gsc]?elu|silu|mish|glu"
    r"|hard(tanh|swish|shrink)|soft(plus|shrink)|threshold|clamp(_min|_max)?|clip|where|lerp"
    r"|masked_fill|tri[lu]|m(ax|in)imum|fm(ax|in|od)|remainder|floor|ceil|round|trunc|frac"
    r"|eq|ne|[lg][te]|is(nan|inf|finite|neginf|posinf|close)|nan_to_num|(logical|bitwise)_.*"
    r"|and|x?or|[lr]shift|conj(_physical)?|real|imag|angle|polar|complex|special_.*"
    r"|fused_(adamw?|sgd|adagrad)|amp_.*",
}
_BY_OP = [(category, re.compile(pattern)) for category, pattern in _OP_PATTERNS.items()]
_AFFIXES = re.compile(r"^_*(foreach_)?|_?(backward.*|forward)$|_out$|_+$")
_COLLECTIVE = re.compile(r"_?c10d\w*::|(nccl|gloo|mpi|xccl|hccl|ucc):|record_param_comms")

_PYTHON = re.compile(r".*\(\d+\): |<built-in |nn\.Module: |.*\.py\(\d*\.\.\.$")
_DEVICE_CALL = re.compile(
    r"(cuda|cu|hip|ur|ze|musa|mtia|cn|aclrt)[A-Z][\w.]*$|__(cuda|hip)|Activity Buffer Request"
    r"|Runtime Triggered Module Loading|Lazy Function Loading|Command Buffer Full|Buffer Flush"
)
_BOOKKEEPING = re.compile(
    r"(torch::)?autograd::|\w+Backward\d+$|\[(memory|OutOfMemory)\]|TorchDynamo Cache Lookup"
    r"|Pregraph bytecode|AOTDispatcher Runtime Wrapper|PythonDispatchMode|PythonSubclass"
)
# The C++ that torch.compile generates has no events of its own: it is the self time of these.
_COMPILED = re.compile(r"## Call CompiledFxGraph|CompiledFunction|Torch-Compiled Region")
_KNOWN_ANNOTATION = re.compile(
    r"ProfilerStep|Optimizer\.|enumerate\(|\w*DataParallel\.|FSDP::|## |\[pl\]|.*\(dynamo_timed\)"
)
_KERNEL = re.compile(
    r"void |Mem(cpy|set)|std::|_Z\w|Cijk_|triton_|nvjet|nccl[A-Z]|sm\d\d_"
    r"|(ampere|volta|turing|maxwell|hopper)_|.*([kK]ernel|gemm|gemv|cudnn|cutlass|cublas)"
    r"|[\w:]+<|\w+::.*\("
)
_WAIT = re.compile(r"(cuda|cu|hip|ur|ze|musa)\w*(Synchronize|Memcpy(WithStream)?|Wait|Finish)$")

_FRAME = re.compile(r"(.+)\((\d{1,9})\): (\S+)")
_LIBRARY_PATH = re.compile(
    r"-packages|lib[/\\]python\d|^<frozen|^<str"
    r"|[/\\]torch[/\\](_\w+|nn|autograd|optim|utils|cuda|amp|profiler|distributed|fx|functional)\b"
    # torch drops the sys.path entry from a path, so a library's starts with its own name.
    r"|^(torch(vision|audio)?|triton|numpy|IPython|ipykernel(_launcher)?|traitlets|tornado|zmq"
    r"|jaxmagic|typing_extensions|_distutils_hack|(pytorch_)?lightning)([/\\]|\.py$)"
)


def row_name(name: str) -> str:
    return STEP if name.startswith("ProfilerStep#") else name


def is_launch_api(name: str) -> bool:
    """A call into the device's runtime. torch can credit these with device time that is false."""
    return _DEVICE_CALL.match(name) is not None


def is_wait(name: str) -> bool:
    return _WAIT.match(name) is not None


def is_compile(name: str) -> bool:
    return name.endswith("(dynamo_timed)") or name == "dynamo"


def is_generated(file: str) -> bool:
    """Whether a file is one that torch.compile or torch.fx wrote."""
    return re.search(r"^<eval_with_key>|torchinductor_|fx_generated_", file) is not None


def is_transfer(name: str) -> bool:
    """A copy between the host and a device, or between two devices."""
    return name.startswith("Memcpy") and "DtoD" not in name


def is_backward(name: str) -> bool:
    """A node of the autograd graph, as the engine runs it."""
    return re.match(r"autograd::engine::|(\w+::)*\w+Backward\d*(,|$)", name) is not None


def is_annotated_work(name: str) -> bool:
    """Work that torch records as an annotation: compiled code, and collectives on the CPU."""
    return _COMPILED.match(name) is not None or name.startswith(("gloo:", "mpi:"))


def looks_like_kernel(name: str) -> bool:
    return not name.startswith("aten::") and _KERNEL.match(name) is not None


def looks_like_annotation(name: str) -> bool:
    """Whether a name is one that no compiler would give a kernel."""
    if _KNOWN_ANNOTATION.match(name) or _COLLECTIVE.match(name):
        return True
    return (
        not looks_like_kernel(name) and re.search(r"[ .#:/-]|[^ -~]", name.rstrip(".")) is not None
    )


def host_kind(name: str, otherwise: OpKind) -> OpKind:
    """The kind of a host event where its name settles it."""
    if _COMPILED.match(name):
        return "op"
    if _KNOWN_ANNOTATION.match(name):
        return "annotation"
    if _PYTHON.match(name):
        return "python"
    if is_launch_api(name) or _BOOKKEEPING.match(name):
        return "runtime"
    return "op" if re.match(r"\w+::\w|triton_", name) or _COLLECTIVE.match(name) else otherwise


@lru_cache(maxsize=4096)
def op_category(name: str) -> Category:
    """The category of a host op. Views and allocations count as data movement."""
    if _COLLECTIVE.match(name):
        return "collective"
    if _COMPILED.match(name):
        return "other"
    if name.startswith("triton_"):
        return device_category(name)
    last = re.split(r"[,(]", name.rpartition("#remote_op: ")[2])[0].rpartition("::")[2]
    core = _AFFIXES.sub("", re.sub(r"^(onednn|mkl)_", "", last.lower()))
    return next((category for category, pattern in _BY_OP if pattern.fullmatch(core)), "other")


def device_category(name: str) -> Category:
    """The category of a kernel. Inductor's kernels list the ops that they were fused with."""
    if name.startswith(("triton_red", "triton_per")):
        return "reduction"
    if name.startswith("triton_poi"):
        return "elementwise"
    return kernel_category(name)


def user_frames(entries: Iterable[str], locate: Locate) -> tuple[Location, ...]:
    """The user's frames, outermost first, of a stack that torch lists innermost first."""
    return tuple(filter(None, map(locate, filter(None, map(user_frame, entries)))))[::-1]


@lru_cache(maxsize=4096)
def user_frame(entry: str) -> Location | None:
    """The location in a stack entry such as `model.py(93): forward`, unless it is a library's."""
    found = _FRAME.fullmatch(entry)
    if found is None:
        return None
    file = found[1]
    if package(file) in sys.stdlib_module_names or is_generated(file) or _LIBRARY_PATH.search(file):
        return None
    return Location(file, int(found[2]), found[3])


def package(file: str) -> str:
    """The top-level module of a path that is relative to `sys.path`."""
    return re.split(r"[/\\]", file.removesuffix(".py"))[0]
