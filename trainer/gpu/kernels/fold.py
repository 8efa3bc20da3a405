"""RGB pixels -> normalised, zero-padded blocks of SH x SW, each as one pixel of C channels."""

import torch
import triton
import triton.language as tl
from torch import Tensor
from triton.language import constexpr, tensor

from trainer.data.transforms.raw_images import RawImages
from trainer.gpu.kernels.folding import Folding
from trainer.gpu.kernels.matrix import check_offsets, kernel

FOLD_TILE = 2048


def folded(images: RawImages, folding: Folding, dtype: torch.dtype) -> Tensor:
    pixels = images.pixels.contiguous()
    out = pixels.new_empty((len(pixels), *folding.size, folding.channels), dtype=dtype)
    check_offsets(max(pixels.numel(), out.numel()))
    rows = out.numel() // folding.channels
    width = triton.next_power_of_2(folding.channels)
    height = FOLD_TILE // width
    tensors = (pixels, images.mean.contiguous(), images.std.contiguous(), out)
    sizes = (*pixels.shape[1:3], *folding.size)
    block = (*folding.block, folding.window.padding, folding.channels)
    fold[(triton.cdiv(rows, height),)](*tensors, *sizes, *block, rows, height, width)
    return out.permute(0, 3, 1, 2)


# fmt: off
@kernel
def fold(
    x: tensor, mean: tensor, std: tensor, out: tensor, H: tensor, W: tensor, OH: tensor, OW: tensor,
    SH: constexpr, SW: constexpr, P: constexpr, C: constexpr,
    M: tensor, BM: constexpr, BC: constexpr,
) -> None:
    rows = tl.program_id(0) * BM + tl.arange(0, BM)[:, None]
    cols = tl.arange(0, BC)[None, :]
    color = cols % 3
    h = rows // OW % OH * SH - P + cols // (3 * SW)
    w = rows % OW * SW - P + cols // 3 % SW
    inside = (rows < M) & (cols < 3 * SH * SW) & (h >= 0) & (h < H) & (w >= 0) & (w < W)
    value = tl.load(x + ((rows // OW // OH * H + h) * W + w) * 3 + color, inside, 0).to(tl.float32)
    scale = 1 / tl.load(std + color).to(tl.float32)
    value = tl.where(inside, (value - tl.load(mean + color).to(tl.float32)) * scale, 0.0)
    tl.store(out + rows * C + cols, value, (rows < M) & (cols < C))
# fmt: on
