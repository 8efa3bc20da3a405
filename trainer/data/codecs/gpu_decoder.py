"""Launching the kernels that turn a batch's records into training crops."""

from typing import NamedTuple

import torch
import triton
from torch import Tensor

from trainer.data.codecs import crop_kernels, jpeg_tables, tile_kernels
from trainer.data.codecs.jobs import JOB, Plan

TILE_VALUES = tile_kernels.TILE_VALUES.value
# Scratch tensors come in few distinct sizes, so that the allocator's cache can reuse them.
TILE_ROOM = 8192


class Tiling(NamedTuple):
    """What one program of each kernel takes on."""

    located_tiles: int
    huffman_tiles: int
    transformed_tiles: int
    pixels: int
    converted_pixels: int
    converting_programs: int  # for each image


# The first four were timed on an H100.
ON_A_CARD = Tiling(512, 32, 64, 512, 512, 32)


def _tiling(device: torch.device, plan: Plan, images: int, size: int) -> Tiling:
    if device.type == "cuda":
        return ON_A_CARD

    def block(work: int, limit: int) -> int:
        """The interpreter pays for each program, so it gets few, and no larger than the work."""
        return min(triton.next_power_of_2(max(1024, work)), limit)

    mean_box = (plan.buffer_bytes - plan.host_bytes) // (3 * images)
    return Tiling(
        located_tiles=1024,
        huffman_tiles=block(plan.tiles, 65536),
        transformed_tiles=block(plan.tiles, 4096),
        pixels=block(size * size, 65536),
        converted_pixels=block(mean_box, 65536),
        converting_programs=1,
    )


class GpuDecoder:
    """For the records of one JPEG quality."""

    def __init__(self, quality: int, device: torch.device) -> None:
        self.header_bytes = len(jpeg_tables.shared_header(quality).data)
        self.lookup = torch.from_numpy(jpeg_tables.huffman_lookup(quality)).to(device)
        self.matrices = torch.from_numpy(jpeg_tables.inverse_dct_matrices(quality)).to(device)

    def __call__(self, buffer: Tensor, plan: Plan, out: Tensor) -> None:
        """`buffer` is laid out as `jobs` describes, and `out` is uint8 [N, size, size, 3]."""
        images, size = out.shape[:2]
        jobs = buffer[: images * JOB.itemsize].view(torch.int64)
        tiling = _tiling(buffer.device, plan, images, size)
        pixels = tiling.pixels
        output_grid = images, triton.cdiv(size * size, pixels)
        if plan.tiles:
            samples = self._samples(buffer, jobs, images, plan.tiles, tiling)
            if plan.any_direct:
                crop_kernels.crop_directly[output_grid](samples, jobs, out, size, pixels)
            if plan.buffer_bytes > plan.host_bytes:
                grid = images, tiling.converting_programs
                crop_kernels.convert[grid](samples, jobs, buffer, tiling.converted_pixels)
        if plan.weights:
            firsts = buffer.new_empty((images, 2, size), dtype=torch.int32)
            weights = buffer.new_empty(triton.next_power_of_2(plan.weights), dtype=torch.float32)
            side = triton.next_power_of_2(size)
            crop_kernels.filter_weights[images, 2](jobs, firsts, weights, size, side)
            crop_kernels.resample[output_grid](buffer, jobs, firsts, weights, out, size, pixels)

    def _samples(
        self, buffer: Tensor, jobs: Tensor, images: int, tiles: int, tiling: Tiling
    ) -> Tensor:
        room = triton.cdiv(tiles, TILE_ROOM) * TILE_ROOM
        starts = buffer.new_empty(room, dtype=torch.int64)
        ends = torch.empty_like(starts)
        coefficients = buffer.new_zeros((room, TILE_VALUES), dtype=torch.float16)
        samples = buffer.new_empty((room, TILE_VALUES))
        block = tiling.located_tiles
        tile_kernels.locate[images,](buffer, jobs, starts, ends, self.header_bytes, block)
        block = tiling.huffman_tiles
        tile_kernels.huffman[triton.cdiv(tiles, block),](
            buffer, starts, ends, self.lookup, coefficients, tiles, block, num_warps=1
        )
        block = tiling.transformed_tiles
        tile_kernels.inverse_dct[triton.cdiv(tiles, block), 6](
            coefficients, self.matrices, samples, tiles, block
        )
        return samples
