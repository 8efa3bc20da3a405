"""A small network with every kind of stage, and the scenes that the tests play with it."""

import copy
from unittest import mock

import torch
import torch.distributed as dist
from torch import nn
from torch.nn.parallel import DistributedDataParallel
from trainer.models.fusion import uncovered, use_kernels

from tests.ops.twins import (
    errors_of,
    loss_of,
    raw_images,
    results,
    unsettle,
    without_pytorchs_layers,
)
from trainer.config.model import ModelConfig
from trainer.models.branches import Branches
from trainer.models.layers import (
    POOLS,
    AveragePool,
    ConvBlock,
    GlobalAverage,
    GridPool,
    ResponseNorm,
)
from trainer.models.network import AuxHead, Network, layer_by_layer


def miniature(device="cpu", width=16, **settings):
    """On 19 pixels its head's grid is the one that it was made for."""
    torch.manual_seed(0)
    config = ModelConfig("miniature", **settings)
    pool = POOLS[config.pool]

    def block(*arguments, **options):
        return ConvBlock(config, *arguments, **options)

    def norm(groups):
        return ResponseNorm(0.05, k=2, groups=groups) if config.norm == "lrn" else None

    layers = {
        "conv1": block(3, width, 5, stride=2),
        "norm1": norm(2),
        "pool1": pool(3, 2, ceil=True),
        "norm2": norm(2),
        "conv2": block(width, 48, 3, groups=2),
        "mixed": Branches(
            {"point": block(48, 8, 1)},
            {
                "reduce": block(48, 8, 1),
                "fork": {"row": block(8, 8, (1, 3)), "column": block(8, 8, (3, 1))},
            },
            {"average": AveragePool(3, 1, 1), "averaged": block(48, 8, 1)},
            {"pool": pool(3, 1, 1), "pooled": block(48, 8, 1)},
        ),
        "halved": Branches({"conv": block(40, 8, 3, stride=2)}, {"pool": pool(3, 2, 1)}),
        "average": GlobalAverage(),
        "fc": nn.Linear(48, 5),
    }
    head = nn.Sequential(GridPool(5, 3, 2), block(40, 8, 1), nn.Flatten(), nn.Linear(32, 5))
    return unsettle(Network(layers, {"mixed": AuxHead("aux", head)})).to(device)


def with_settings(device, settings):
    return errors_of(miniature(device, **settings), [raw_images(3, 19, device=device)])


def with_a_gpus_tiles(device, settings):
    from trainer.gpu.kernels import batch_norm, matrix

    # With few programs, each of them sums several tiles.
    with (
        mock.patch.object(matrix, "LARGE_TILES", False),
        mock.patch.object(batch_norm, "SUM_PROGRAMS", 2),
    ):
        return with_settings(device, settings)


def in_bf16(device):
    return errors_of(miniature(device), [raw_images(8, 19, device=device)], torch.bfloat16)


def accumulated_over_sizes(device):
    """The second batch is no square, and holds floats as an augmented one does."""
    model = miniature(device)
    second = raw_images(2, 26, 21, device)
    second = second._replace(pixels=second.pixels * 0.77)
    return errors_of(model, [raw_images(3, 19, device=device), second])


def with_frozen(device, norm, frozen):
    model = miniature(device, norm=norm)
    for name, parameter in model.named_parameters():
        parameter.requires_grad_(not any(part in name for part in frozen))
    return errors_of(model, [raw_images(3, 19, device=device)])


def _main_loss(output):
    return loss_of(output.logits)


def without_auxiliary_loss(device):
    return errors_of(miniature(device), [raw_images(3, 19, device=device)], loss=_main_loss)


def far_from_zero(device):
    """Nearly constant pixels, whose variance a plain sum of squares would lose."""
    model = miniature(device)
    model.conv1 = ConvBlock(ModelConfig("miniature"), 3, 16, 1, stride=2).to(device)
    model.conv1.rewrite = True
    images = raw_images(3, 19, device=device)
    return errors_of(model, [images._replace(pixels=images.pixels / 255 + 254)])


def loss_with_a_nan(device, settings, place):
    model = miniature(device, **settings)
    images = raw_images(2, 19, device=device)
    images = images._replace(pixels=images.pixels.float())
    poisoned = images.pixels if place == "pixels" else model.get_parameter(place).data
    poisoned[(1,) * poisoned.ndim] = torch.nan
    use_kernels(model, torch.float32, side_streams=True)
    with without_pytorchs_layers(), torch.no_grad():
        return float(loss_of(model(images).logits))


def assert_streams_and_ddp_change_nothing(device):
    batches = [raw_images(3, 19, device=device) for _ in range(2)]
    one_stream = miniature(device)
    use_kernels(one_stream, torch.float32, side_streams=False)
    model = copy.deepcopy(one_stream)
    use_kernels(model, torch.float32, side_streams=True)
    dist.init_process_group("gloo", store=dist.HashStore(), rank=0, world_size=1)
    try:
        with without_pytorchs_layers():
            expected = results(one_stream, batches)
            wrapped = DistributedDataParallel(model, gradient_as_bucket_view=True)
            with wrapped.no_sync():
                results(wrapped, batches[:1])
            got = results(wrapped, batches[1:])
    finally:
        dist.destroy_process_group()
    for kind, tensors in expected.items():
        torch.testing.assert_close(list(got[kind].values()), list(tensors.values()), rtol=0, atol=0)


def _freeze_batch_norm(model):
    model.mixed.point.bn.eval()
    return model


UNCOVERED = {
    "activation is Tanh": lambda: miniature(activation="tanh"),
    "activation is Sigmoid": lambda: miniature(activation="sigmoid"),
    "eval mode": lambda: miniature().eval(),
    "BatchNorm is frozen": lambda: _freeze_batch_norm(miniature()),
    "synchronised": lambda: nn.SyncBatchNorm.convert_sync_batchnorm(miniature()),
    "12 channels": lambda: miniature(width=24),
    "layer by layer": lambda: layer_by_layer(miniature()),
}


def assert_falls_back(reason):
    """Returns what `uncovered` says."""
    model = UNCOVERED[reason]()
    images = raw_images(3, 19)
    expected = results(copy.deepcopy(model), [images.normalized()])
    use_kernels(model, torch.float32, side_streams=True)
    torch.testing.assert_close(results(model, [images]), expected, rtol=0, atol=0)
    return uncovered(model, 3, 19)


def refusal_of_output(layout):
    from trainer.gpu.kernels.batch_norm import apply_table, bias_table

    x = torch.zeros(2, 8, 3, 3)
    out = {
        "channels first": torch.zeros_like(x),
        "odd stride": torch.zeros(2, 3, 3, 12)[..., :8].permute(0, 3, 1, 2),
        "wide rows": torch.empty(2, 3, 3, 2**27, device="meta")[..., :8].permute(0, 3, 1, 2),
    }[layout]
    apply_table(x, bias_table(torch.ones(8)), out)
