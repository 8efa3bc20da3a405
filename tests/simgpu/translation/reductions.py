"""Operations that combine elements along an axis: reductions, scans and matrix products."""

import itertools
import math
import re

from . import syntax
from .program import Value, for_each


class _AlongAxis:
    """Working copies of an operation's inputs, each seen as [outer, length, inner]."""

    def __init__(self, program, op):
        self.program = program
        axis = int(re.search(r"axis = (\d+)", op.text)[1])
        shape = op.inputs[0].shape
        self.outer = math.prod(shape[:axis])
        self.length = shape[axis]
        self.inner = math.prod(shape[axis + 1 :])
        self.reduced_shape = shape[:axis] + shape[axis + 1 :]
        self.copies = [program.copy_of(each) for each in op.inputs]
        number = next(program.numbers)
        # The C loops' counters for the three axes.
        self.counters = f"o{number}", f"k{number}", f"j{number}"

    def combine(self, loop_along_axis, inner_count, left, right, target):
        """Emits loops in which the operation's block makes one element from two others."""
        program = self.program
        o, _, j = self.counters
        loops = for_each(o, self.outer), loop_along_axis, for_each(j, inner_count)
        with program.braces(" ".join(loops)):
            parameters = syntax.names_in(next(program.lines))
            operands = itertools.product((left, right), self.copies)
            for name, (index, x) in zip(parameters, operands, strict=True):
                program.values[name] = program.declare(x.element, (), x.at(index))
            targets = [Value(x.at(target), x.element, (), is_uniform=True) for x in self.copies]
            program.translate_block(targets)


def _reduce(program, op):
    """Folds the axis in half again and again. Such a tree rounds as a card's does."""
    along = _AlongAxis(program, op)
    o, k, j = along.counters
    inner = along.inner
    slab = along.length * inner
    halving = f"for (int {k} = {along.length // 2}; {k}; {k} /= 2)"
    here = f"{o} * {slab} + {j}"
    half = f"{k} * {inner}"
    along.combine(halving, half, left=here, right=f"{here} + {half}", target=here)
    first = f"i / {inner} * {slab} + i % {inner}" if along.reduced_shape else "0"
    return [program.declare(x.element, along.reduced_shape, x.at(first)) for x in along.copies]


def _scan(program, op):
    along = _AlongAxis(program, op)
    o, k, j = along.counters
    is_reversed = "reverse = true" in op.text
    start = f"{along.length} - 2" if is_reversed else "1"
    back = "+" if is_reversed else "-"
    stepping = f"for (int {k} = {start}; {k} >= 0 && {k} < {along.length}; {k} -= {back}1)"
    here = f"({o} * {along.length} + {k}) * {along.inner} + {j}"
    previous = f"{here} {back} {along.inner}"
    along.combine(stepping, along.inner, left=previous, right=here, target=here)
    return along.copies


def _dot(program, op):
    a, b, start = op.inputs
    rows, depth = a.shape
    columns = b.shape[1]
    # Tensor cores sum in fp32.
    summed_as = "f32" if syntax.is_float(start.element) else start.element
    total = program.declare(summed_as, start.shape, start.at())
    product = f"{a.at(f'm * {depth} + k')} * {b.at(f'k * {columns} + n')}"
    program.emit(
        for_each("m", rows),
        for_each("k", depth),
        for_each("n", columns),
        f"{total.at(f'm * {columns} + n')} += {product};",
    )
    return program.declare(start.element, start.shape, total.at())


OPERATIONS = {"reduce": _reduce, "scan": _scan, "dot": _dot}
