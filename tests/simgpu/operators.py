"""Each of ATen's CUDA kernels becomes its CPU twin, run late on the same memory.

Allocation, views, copies to and from the host, autograd, streams and graphs stay torch's own.
"""

from functools import partial

import torch
from torch import Tensor

from . import randomness, twins
from .device import launch, on_host
from .dry import IS_DRY, dry_work
from .nested import copy_into, map_tensors, tensors_in
from .results import allocate_results

# These launch no kernel, so torch's own code serves.
_NATIVE = {
    "_efficientzerotensor",
    "_fused_sdp_choice",
    "_local_scalar_dense",
    "_reshape_alias",
    "as_strided",
    "empty",
    "empty_strided",
    "is_set_to",
    "record_stream",
    "resize_",
    "set_",
    "unfold",
    "view",
    "view_as_complex",
    "view_as_real",
}
# These have no CUDA kernel of their own, and would choose one of cuDNN's or cuBLAS's.
_COMPOSITE = "convolution", "convolution_backward"
# These also take indices that are on the host.
_INDEXING = "index", "_index_put_impl_"
# On a card these read a result back, to size their output or to check for errors.
_READING_BACK = "equal", "linalg_", "_linalg_", "histc", "multinomial"


def replace_kernels():
    """Returns the registrations, which last for as long as that object does."""
    library = torch.library.Library("aten", "IMPL")
    native_copy = torch.library.get_kernel("aten::copy_", "CUDA")
    library.impl("copy_", partial(_copy, native_copy), "CUDA", with_keyset=True)
    for qualified_name in torch._C._dispatch_get_all_op_names():
        namespace, _, full_name = qualified_name.partition("::")
        name, _, overload = full_name.partition(".")
        if namespace != "aten" or name in _NATIVE or name == "copy_":
            continue
        has_kernel = torch._C._dispatch_has_kernel_for_dispatch_key(qualified_name, "CUDA")
        if has_kernel or full_name in _COMPOSITE:
            op = getattr(getattr(torch.ops.aten, name), overload or "default")
            library.impl(full_name, partial(_kernel, op), "CUDA", allow_override=True)
    return library


def _kernel(op, *args, **kwargs):
    name = op._schema.name.removeprefix("aten::")
    call = args, kwargs
    arguments = tensors_in(call)
    device = _common_device(op, name, arguments)
    function = op.overloadpacket if _has_unwrapped_number(op, args) else twins.twin_of(op, name)
    make_generator = None
    if torch.Tag.nondeterministic_seeded in op.tags:
        make_generator = randomness.reserve(kwargs.pop("generator", None), device.index)
    if _reads_back(op, name, args, kwargs):
        return _run_now(name, function, call, device)

    results = None
    if op._schema.returns:
        trial = partial(function, generator=torch.Generator()) if make_generator else function
        results = allocate_results(op, twins.layouts_of(name) or trial, call, device)
    fresh = [each for each in tensors_in(results) if not any(each is old for old in arguments)]
    targets = map_tensors(on_host, results) if fresh else None
    host_args, host_kwargs = map_tensors(_as_launched, call)

    def work():
        generator = {"generator": make_generator()} if make_generator else {}
        copy_into(targets, function(*host_args, **host_kwargs, **generator))

    if IS_DRY:
        work = dry_work(work, arguments, fresh, tensors_in(targets))
    launch(name, work, device.index, arguments + fresh, twins.flops(name, args, fresh))
    return results


def _as_launched(tensor):
    """A scalar on the host is read at the launch, and so stays fixed in a graph."""
    return on_host(tensor) if tensor.is_cuda else tensor.clone()


def _common_device(op, name, tensors):
    devices = {tensor.device for tensor in tensors if tensor.is_cuda}
    has_host_array = any(not tensor.is_cuda and tensor.dim() for tensor in tensors)
    if len(devices) > 1 or (has_host_array and name not in _INDEXING):
        found = sorted({str(tensor.device) for tensor in tensors})
        raise RuntimeError(f"Expected all tensors to be on the same device, but {op} got {found}")
    return devices.pop()


def _has_unwrapped_number(op, args):
    """Whether the dispatcher gave a number where this overload declares a tensor."""
    return any(
        str(declared.type) == "Tensor" and not isinstance(given, Tensor)
        for declared, given in zip(op._schema.arguments, args, strict=False)
    )


def _reads_back(op, name, args, kwargs):
    """Whether the host would wait for the card inside this call."""
    if name in _INDEXING:
        indices = [index for index in args[1] if index is not None]
        return any(
            not index.is_cuda or index.dtype in (torch.bool, torch.uint8) for index in indices
        )
    # Of linalg's operators these two check nothing, and a given size need not be read.
    if "norm" in name or "cross" in name or kwargs.get("output_size") is not None:
        return False
    return torch.Tag.dynamic_output_shape in op.tags or name.startswith(_READING_BACK)


def _run_now(name, function, call, device):
    torch.cuda.current_stream(device).synchronize()
    args, kwargs = call
    host_args, host_kwargs = map_tensors(lambda each: on_host(each) if each.is_cuda else each, call)
    found = function(*host_args, **host_kwargs)
    if name.endswith("_"):
        return args[0]
    if "out" in kwargs:
        return kwargs["out"].resize_(found.shape).copy_(found)
    return map_tensors(lambda tensor: tensor.to(device), found)


def _copy(native_copy, keys, target, source, non_blocking=False):
    if not isinstance(source, Tensor):
        return target.fill_(source)
    if target.device != source.device:
        return native_copy.call_boxed(keys, target, source, non_blocking)
    work = partial(Tensor.copy_, on_host(target), on_host(source).expand(target.shape))
    if IS_DRY:
        work = dry_work(work, [target, source], fresh=[], targets=[])
    launch("copy_", work, target.device.index, [target, source])
    return target
