"""DDP over the mesh's data axis."""

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed.algorithms.ddp_comm_hooks import default_hooks
from torch.nn.parallel import DistributedDataParallel

from trainer.parallel.mesh import Mesh

_HOOKS = {"bf16": default_hooks.bf16_compress_hook, "fp16": default_hooks.fp16_compress_hook}


def wrap_in_ddp(model: nn.Module, mesh: Mesh, gradient_exchange: str) -> nn.Module:
    if mesh.data_size == 1:
        return model
    wrapped = DistributedDataParallel(
        model, process_group=mesh.data_group, gradient_as_bucket_view=True
    )
    if gradient_exchange in _HOOKS:
        wrapped.register_comm_hook(mesh.data_group, _HOOKS[gradient_exchange])
    return wrapped


@torch.no_grad()
def broadcast_buffers(model: nn.Module, mesh: Mesh) -> None:
    """Give every replica the first one's BatchNorm statistics: the ones that get saved."""
    if mesh.data_size > 1:
        for buffer in model.buffers():
            dist.broadcast(buffer, src=mesh.tower, group=mesh.data_group)
