"""Times convolution, forward and backward in fp32 on the CPU, as speed against `F.conv2d`.

kernels  by kernel size: the DFT as matrix products, and `torch.fft` (Cooley-Tukey)
rule     the layers that `model.conv=auto` sends to the frequency domain, by batch and crop
"""

import argparse
import time
from collections import Counter
from collections.abc import Callable
from typing import NamedTuple

import torch
import torch.nn.functional as F
from scipy.fft import next_fast_len
from torch import Tensor

from trainer.config.compose import compose
from trainer.models.build import build_model
from trainer.models.layers import ConvBlock
from trainer.models.registry import smallest_crop
from trainer.ops.convolution import Pair, spectral_wins
from trainer.ops.products import fast_products
from trainer.ops.spectral import spectral_conv2d
from trainer.system.hardware import keep_freed_memory

KERNELS = (3, 5, 7, 11, 15)
BATCHES_AND_CROPS = ((8, 299), (16, 256), (24, 176), (32, 299), (64, 224), (100, 144), (256, 64))


class Layer(NamedTuple):
    x: tuple[int, ...]
    weight: tuple[int, ...]
    padding: Pair
    groups: int = 1

    def tensors(self, make: Callable[..., Tensor] = torch.randn) -> list[Tensor]:
        return [make(n, h, w, c).permute(0, 3, 1, 2).requires_grad_() for n, c, h, w in self[:2]]


def direct(x: Tensor, weight: Tensor, layer: Layer) -> Tensor:
    return F.conv2d(x, weight, None, 1, layer.padding, groups=layer.groups)


def matrices(x: Tensor, weight: Tensor, layer: Layer) -> Tensor:
    return spectral_conv2d(x, weight, None, layer.padding, layer.groups)


def cooley_tukey(x: Tensor, weight: Tensor, layer: Layer) -> Tensor:
    """For square, ungrouped layers that keep their size."""
    side = x.shape[2]
    padding = layer.padding[0]
    size = (next_fast_len(side + padding, real=True),) * 2
    inputs, kernels = (
        torch.fft.rfft2(tensor, size).permute(2, 3, 0, 1).contiguous()
        for tensor in (x, weight.flip(2, 3))
    )
    full = torch.fft.irfft2((inputs @ kernels.mT).permute(2, 3, 0, 1), size)
    return full[..., padding : padding + side, padding : padding + side]


def seconds(layer: Layer, *methods: Callable[..., Tensor], rounds: int) -> list[float]:
    """Each method's best time. They take turns, and must agree."""
    tensors = layer.tensors()
    expected = direct(*tensors, layer).detach()
    best = dict.fromkeys(methods, float("inf"))
    for method in methods * rounds:
        start = time.perf_counter()
        y = method(*tensors, layer)
        torch.autograd.grad(y, tensors, expected)
        best[method] = min(best[method], time.perf_counter() - start)
        assert torch.dist(y, expected) < 1e-4 * expected.norm(), method
    return list(best.values())


def kernels(rounds: int) -> None:
    print("64 images of 28x28, 64 channels to 128\nkernel  direct, ms  matrices  torch.fft")
    for size in KERNELS:
        layer = Layer((64, 64, 28, 28), (128, 64, size, size), (size // 2,) * 2)
        plain, ours, fft = seconds(layer, direct, matrices, cooley_tukey, rounds=rounds)
        print(f"{size:6}{1000 * plain:12.0f}{plain / ours:9.2f}x{plain / fft:10.2f}x", flush=True)


def spectral_layers(model: str, batch: int, crop: int) -> Counter[Layer]:
    config = compose("summary", [f"model={model}"])[0].model
    found = Counter[Layer]()

    def note(block: ConvBlock, inputs: tuple[Tensor, ...]) -> None:
        shapes = (batch, *inputs[0].shape[1:]), tuple(block.conv.weight.shape)
        layer = Layer(*shapes, block.padding, block.conv.groups)
        with torch.enable_grad():
            if spectral_wins(*layer.tensors(torch.empty), block.stride, block.padding):
                found[layer] += 1

    network = build_model(config, 10, False)
    side = max(crop, smallest_crop(config))
    for block in network.modules():
        if isinstance(block, ConvBlock):
            block.register_forward_pre_hook(note)
    with torch.no_grad():
        network.eval()(torch.zeros(1, 3, side, side))
    return found


def rule(rounds: int) -> None:
    print("model        batch  crop  layers  together  slowest")
    for model in ("alexnet", "googlenet", "inceptionv3"):
        for batch, crop in BATCHES_AND_CROPS:
            layers = spectral_layers(model, batch, crop)
            line = f"{model:<12}{batch:6}{crop:6}{layers.total():8}"
            if layers:
                times = torch.tensor(
                    [seconds(layer, direct, matrices, rounds=rounds) for layer in layers]
                )
                plain, ours = torch.tensor(list(layers.values()), dtype=times.dtype) @ times
                slowest, which = (times[:, 0] / times[:, 1]).min(0)
                line += f"{plain / ours:9.2f}x{slowest:8.2f}x  {list(layers)[which][:2]}"
            print(line, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(
        description=__doc__, formatter_class=argparse.RawTextHelpFormatter
    )
    parser.add_argument("part", choices=["kernels", "rule"])
    parser.add_argument("--rounds", type=int, default=3)
    args = parser.parse_args()
    keep_freed_memory()
    with fast_products(torch.device("cpu")):
        (kernels if args.part == "kernels" else rule)(args.rounds)


if __name__ == "__main__":
    main()
