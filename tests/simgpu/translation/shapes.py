"""Operations that number or rearrange elements."""

import math
import re


def _strides_of(shape):
    return [math.prod(shape[axis + 1 :]) for axis in range(len(shape))]


def _gather(program, x, shape, strides):
    """A copy of `x`, viewed with that shape and those strides."""
    terms = [
        f"(ui32)i / {step} % {size} * {stride}"
        for size, step, stride in zip(shape, _strides_of(shape), strides, strict=True)
    ]
    return program.declare(x.element, shape, x.at(" + ".join(terms)))


def _make_range(program, op):
    start = re.search(r"start = (\d+)", op.text)[1]
    return program.declare("i32", op.result_type.shape, f"{start} + i")


def _reshape(program, op):
    return op.inputs[0]._replace(shape=op.result_type.shape)


def _broadcast(program, op):
    [x] = op.inputs
    if x.is_uniform:
        return _reshape(program, op)
    own_strides = zip(x.shape, _strides_of(x.shape), strict=True)
    strides = [stride if size > 1 else 0 for size, stride in own_strides]
    return _gather(program, x, op.result_type.shape, strides)


def _transpose(program, op):
    [x] = op.inputs
    order = re.search(r"i32: ([\d, ]+)", op.text)[1].split(",")
    strides = [_strides_of(x.shape)[int(axis)] for axis in order]
    return _gather(program, x, op.result_type.shape, strides)


def _join(program, op):
    even, odd = op.inputs
    return program.declare(*op.result_type, f"i & 1 ? {odd.at('i / 2')} : {even.at('i / 2')}")


def _split(program, op):
    [x] = op.inputs
    return [program.declare(*op.result_type, x.at(f"2 * i + {half}")) for half in (0, 1)]


OPERATIONS = {
    "make_range": _make_range,
    "splat": _reshape,
    "expand_dims": _reshape,
    "reshape": _reshape,
    "broadcast": _broadcast,
    "trans": _transpose,
    "join": _join,
    "split": _split,
}
