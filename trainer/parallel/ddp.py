"""DDP over the mesh's data axis."""

import inspect
from typing import Any

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.modules.batchnorm import _NormBase
from torch.nn.parallel import DistributedDataParallel

from trainer.parallel.mesh import Mesh

# torch 2.11 knows only the older name, which later versions deprecate.
_ARGUMENTS = inspect.signature(DistributedDataParallel).parameters
_SYNC_BUFFERS = (
    "forward_sync_buffers" if "forward_sync_buffers" in _ARGUMENTS else "broadcast_buffers"
)


def wrap_in_ddp(
    model: nn.Module,
    mesh: Mesh,
    gradient_exchange: str,
    has_unused_parameters: bool = False,
    stream: torch.cuda.Stream | None = None,
) -> nn.Module:
    """Gradients will accumulate on `stream`, which a graph needs to be other than the default."""
    if mesh.data_size == 1:
        return model
    if stream:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            wrapped = wrap_in_ddp(model, mesh, gradient_exchange, has_unused_parameters)
        torch.cuda.synchronize()
        return wrapped
    replica = DistributedDataParallel(
        model,
        process_group=mesh.data_group,
        gradient_as_bucket_view=True,
        find_unused_parameters=has_unused_parameters,
        **{_SYNC_BUFFERS: _may_train_on_buffers(model)},  # type: ignore[arg-type, unused-ignore]
    )
    if gradient_exchange != "fp32":
        hook = (
            _exchange_in_bf16 if gradient_exchange == "bf16" else default_hooks.fp16_compress_hook
        )
        replica.register_comm_hook(mesh.data_group, hook)
    return replica


def _exchange_in_bf16(group: Any, bucket: dist.GradBucket) -> torch.futures.Future[torch.Tensor]:
    """DDP refuses this hook by its name on a PyTorch without NCCL, though gloo can run it."""
    return default_hooks.bf16_compress_hook(group, bucket)


def _may_train_on_buffers(model: nn.Module) -> bool:
    """A training step never reads BatchNorm's statistics, so replicas need not share them."""
    layers = (layer for layer in model.modules() if not isinstance(layer, _NormBase))
    return any(list(layer.buffers(recurse=False)) for layer in layers)


@torch.no_grad()
def broadcast_buffers(model: nn.Module, mesh: Mesh) -> None:
    """Give every replica the first one's BatchNorm statistics: the ones that get saved."""
    if mesh.data_size > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, src=mesh.tower, group=mesh.data_group)
