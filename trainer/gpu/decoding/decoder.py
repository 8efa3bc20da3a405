"""Launching the kernels that turn a batch's records into training crops."""

import torch
import triton
from torch import Tensor

from trainer.data.codecs import jpeg_tables
from trainer.gpu.decoding import crop_kernels, tile_kernels
from trainer.gpu.decoding.jobs import JOB, Plan

TILE_VALUES = tile_kernels.TILE_VALUES.value
# Scratch tensors come in few distinct sizes, so that the allocator's cache can reuse them.
TILE_ROOM = 8192
# What one program of each kernel takes on. These four were timed on an H100.
LOCATED_TILES = 512
HUFFMAN_TILES = 32
TRANSFORMED_TILES = 64
PIXELS = 512
# Converting to RGB has a fixed number of programs for each image.
CONVERTED_PIXELS = 512
CONVERTING_PROGRAMS = 32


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
        output_grid = images, triton.cdiv(size * size, PIXELS)
        if plan.tiles:
            samples = self._samples(buffer, jobs, images, plan.tiles)
            if plan.any_direct:
                crop_kernels.crop_directly[output_grid](samples, jobs, out, size, PIXELS)
            if plan.buffer_bytes > plan.host_bytes:
                grid = images, CONVERTING_PROGRAMS
                crop_kernels.convert[grid](samples, jobs, buffer, CONVERTED_PIXELS)
        if plan.weights:
            firsts = buffer.new_empty((images, 2, size), dtype=torch.int32)
            weights = buffer.new_empty(triton.next_power_of_2(plan.weights), dtype=torch.float32)
            side = triton.next_power_of_2(size)
            crop_kernels.filter_weights[images, 2](jobs, firsts, weights, size, side)
            crop_kernels.resample[output_grid](buffer, jobs, firsts, weights, out, size, PIXELS)

    def _samples(self, buffer: Tensor, jobs: Tensor, images: int, tiles: int) -> Tensor:
        room = triton.cdiv(tiles, TILE_ROOM) * TILE_ROOM
        starts = buffer.new_empty(room, dtype=torch.int64)
        ends = torch.empty_like(starts)
        coefficients = buffer.new_zeros((room, TILE_VALUES), dtype=torch.float16)
        samples = buffer.new_empty((room, TILE_VALUES))
        tile_kernels.locate[images,](buffer, jobs, starts, ends, self.header_bytes, LOCATED_TILES)
        tile_kernels.huffman[triton.cdiv(tiles, HUFFMAN_TILES),](
            buffer, starts, ends, self.lookup, coefficients, tiles, HUFFMAN_TILES, num_warps=1
        )
        tile_kernels.inverse_dct[triton.cdiv(tiles, TRANSFORMED_TILES), 6](
            coefficients, self.matrices, samples, tiles, TRANSFORMED_TILES
        )
        return samples
