"""The job table's columns, for kernels whose first grid axis is the image."""

# mypy: allow-untyped-decorators

import triton
import triton.language as tl

from trainer.gpu.decoding import jobs as table


def _column(name: str) -> tl.constexpr:
    assert table.JOB.fields
    return tl.constexpr(table.JOB.fields[name][1] // 8)


COLUMNS = tl.constexpr(table.JOB.itemsize // 8)
ROUTE = _column("route")
RECORD = _column("record")
RECORD_END = _column("record_end")
IMAGE_SIZE = _column("size")
CORNER = _column("corner")
EXTENT = _column("extent")
FLIP = _column("flip")
TILE_CORNER = _column("tile_corner")
TILE_EXTENT = _column("tile_extent")
FIRST_TILE = _column("first_tile")
PIXELS = _column("pixels")
STRIDE = _column("stride")
METHOD = _column("method")
BLURS = _column("blurs")
TAPS = _column("taps")
WEIGHTS = _column("weights")

DIRECT = tl.constexpr(table.Route.DIRECT.value)
CONVERTED = tl.constexpr(table.Route.CONVERTED.value)


@triton.jit
def field(jobs: tl.tensor, column: tl.tensor) -> tl.tensor:
    return tl.load(jobs + tl.program_id(0) * COLUMNS + column)


@triton.jit
def pair(jobs: tl.tensor, column: tl.tensor) -> tuple[tl.tensor, tl.tensor]:
    """Vertical and horizontal, in 32 bits, which is faster and enough inside one image."""
    return field(jobs, column).to(tl.int32), field(jobs, column + 1).to(tl.int32)
