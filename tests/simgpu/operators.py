"""Each of ATen's CUDA kernels becomes its CPU twin, run late on the same memory.

Allocation, views, copies to and from the host, autograd, streams and graphs stay torch's own.
"""

import warnings
from functools import partial

import torch
from torch import Tensor

from . import randomness, twins
from .device import DRY, launch, on_host, start

_NATIVE = {
    *"view view_as_real view_as_complex as_strided _reshape_alias unfold resize_ set_".split(),
    *"empty empty_strided _efficientzerotensor record_stream is_set_to _local_scalar_dense".split(),
    "_fused_sdp_choice",
}
_COMPOSITE = "convolution", "convolution_backward"  # these would choose cuDNN
_INDEXING = {"index", "_index_put_impl_"}
# On a card these read a result back, to size their output or to check for errors.
_READS_BACK = "equal", "linalg_", "_linalg_", "histc", "multinomial"
_SMALL = 4096
_layouts = {}


def _mapped(function, value):
    if isinstance(value, Tensor):
        return function(value)
    if isinstance(value, (list, tuple)) and not isinstance(value, torch.Size):
        return tuple(_mapped(function, each) for each in value)
    return {k: _mapped(function, v) for k, v in value.items()} if isinstance(value, dict) else value


def _tensors(value):
    found = []
    _mapped(found.append, value)
    return found


def _layout(tensor):
    return tensor.shape, tensor.stride(), tensor.dtype


def _stand_in(value, tensor):
    if not tensor.is_cuda:
        return tensor.clone()
    stand_in = torch.empty_strided(tensor.shape, tensor.stride(), dtype=tensor.dtype, device="cpu")
    if value:
        stand_in.as_strided((stand_in.untyped_storage().nbytes() // tensor.itemsize,), (1,)).fill_(1)
    else:
        stand_in.untyped_storage().fill_(0)
    return stand_in


def _plan(op, function, call):
    """The results' layouts, from a run on stand-ins. A result that is an argument gets its index."""
    key = op, repr(_mapped(_layout, call))
    if key not in _layouts:
        for value in (0, 1):  # 0 is always an index, and 1 always a divisor
            args, kwargs = stand_ins = _mapped(partial(_stand_in, value), call)
            try:
                results = function(*args, **kwargs)
                break
            except RuntimeError:
                if value:
                    raise
        given = [id(tensor) for tensor in _tensors(stand_ins)]
        writes = any(each.alias_info for each in op._schema.returns)
        _layouts[key] = _mapped(
            lambda t: [given.index(id(t)) if writes else None, *_layout(t)], results
        )
    return _layouts[key]


def _made(plan, tensors, device):
    if isinstance(plan, tuple):
        return tuple(_made(each, tensors, device) for each in plan)
    if not isinstance(plan, list):
        return plan
    index, shape, strides, dtype = plan
    if index is None:
        return torch.empty_strided(shape, strides, dtype=dtype, device=device)
    if tensors[index].shape != shape:
        tensors[index].resize_(shape).as_strided_(shape, strides)
    return tensors[index]


def _store(targets, values):
    if isinstance(targets, Tensor):
        targets.copy_(values)
    elif isinstance(targets, tuple):
        for target, value in zip(targets, values, strict=True):
            _store(target, value)


def _device_of(op, name, tensors):
    devices = {tensor.device for tensor in tensors if tensor.is_cuda}
    strays = [t for t in tensors if not t.is_cuda and t.dim() and name not in _INDEXING]
    if len(devices) > 1 or strays:
        found = sorted({str(tensor.device) for tensor in tensors})
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {found}")
    return devices.pop()


def _reads_back(op, name, args, kwargs):
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(not i.is_cuda or i.dtype in (torch.bool, torch.uint8) for i in indices)
    is_cheap = "norm" in name or "cross" in name or kwargs.get("output_size") is not None
    is_dynamic = torch.Tag.dynamic_output_shape in op.tags
    return not is_cheap and (is_dynamic or name.startswith(_READS_BACK))


def _dry(work, tensors, fresh, targets):
    """Floats stay zero. Small integers and truths are computed, since the host decides by them."""
    is_small = all(tensor.numel() <= _SMALL for tensor in tensors + fresh)
    if is_small and not any(tensor.is_floating_point() for tensor in fresh or tensors):
        return work
    return lambda: [target.zero_() for target in _tensors(targets) if target.numel() <= _SMALL]


def _kernel(op, *args, **kwargs):
    name, call = op._schema.name[6:], (args, kwargs)
    tensors = _tensors(call)
    device = _device_of(op, name, tensors)
    function = twins.of(op, name)
    declared = (str(each.type) for each in op._schema.arguments)
    if any(kind == "Tensor" and not isinstance(a, Tensor) for kind, a in zip(declared, args)):
        function = op.overloadpacket  # the dispatcher has unwrapped a number
    is_random = torch.Tag.nondeterministic_seeded in op.tags
    if is_random:
        draw = randomness.reserve(kwargs.pop("generator", None), device.index)
    if _reads_back(op, name, args, kwargs):
        torch.cuda.current_stream(device).synchronize()
        host_args, host_kwargs = _mapped(lambda t: on_host(t) if t.is_cuda else t, call)
        found = function(*host_args, **host_kwargs)
        if name.endswith("_"):
            return args[0]
        if "out" in kwargs:
            return kwargs["out"].resize_(found.shape).copy_(found)
        return _mapped(lambda tensor: tensor.to(device), found)
    planner = partial(function, generator=torch.Generator()) if is_random else function
    plan = () if not op._schema.returns else _plan(op, twins.quick(name) or planner, call)
    results = _made(plan, tensors, device)
    fresh = [t for t in _tensors(results) if not any(t is given for given in tensors)]
    # A scalar on the host is read now, and so stays fixed in a graph.
    host_args, host_kwargs = _mapped(lambda t: on_host(t) if t.is_cuda else t.clone(), call)
    targets = _mapped(on_host, results) if fresh else None

    def work():
        extra = {"generator": draw()} if is_random else {}
        _store(targets, function(*host_args, **host_kwargs, **extra))

    if DRY:
        work = _dry(work, tensors, fresh, targets)
    launch(name, work, device.index, tensors + fresh, twins.flops(name, args, fresh))
    return results if op._schema.returns else None


def _copy(native, keys, target, source, non_blocking=False):
    if not isinstance(source, Tensor):
        return target.fill_(source)
    if target.device != source.device:
        return native.call_boxed(keys, target, source, non_blocking)
    work = partial(Tensor.copy_, on_host(target), on_host(source).expand(target.shape))
    work = _dry(work, [target, source], [], None) if DRY else work
    launch("copy_", work, target.device.index, [target, source])
    return target


def _install():
    library = torch.library.Library("aten", "IMPL")
    native = torch.library.get_kernel("aten::copy_", "CUDA")
    library.impl("copy_", partial(_copy, native), "CUDA", with_keyset=True)
    for full_name in torch._C._dispatch_get_all_op_names():
        space, _, rest = full_name.partition("::")
        name, _, overload = rest.partition(".")
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(full_name, "CUDA")
        if space == "aten" and (has_kernel or rest in _COMPOSITE) and name not in _NATIVE | {"copy_"}:
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            library.impl(rest, partial(_kernel, op), "CUDA", allow_override=True)
    return library


def _compile_without_inductor(*args, **kwargs):
    return _compile(*args, **kwargs | {"backend": "aot_eager", "mode": None, "options": None})


with warnings.catch_warnings():
    warnings.simplefilter("ignore")
    _library = _install()
torch.backends.cudnn.enabled = False
for _kind in ("flash", "mem_efficient", "cudnn"):
    getattr(torch.backends.cuda, f"enable_{_kind}_sdp")(False)
_compile, torch.compile = torch.compile, _compile_without_inductor
torch.cuda._lazy_call(start)
