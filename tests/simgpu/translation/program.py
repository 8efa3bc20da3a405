"""The C function that is being written, and the walk over the IR that writes it."""

import itertools
import math
from contextlib import contextmanager
from typing import NamedTuple

from . import syntax

_YIELDS = "scf.yield", "tt.reduce.return", "tt.scan.return"


class Value(NamedTuple):
    """A scalar or tensor of the IR, and the C variable that holds it in row-major order."""

    name: str
    element: str
    shape: tuple[int, ...]
    is_uniform: bool  # then it is no array, whatever its shape

    @property
    def size(self):
        return math.prod(self.shape)

    def at(self, index="i"):
        """The C expression for one element."""
        return self.name if self.is_uniform else f"{self.name}[{index}]"


class Operation(NamedTuple):
    name: str  # without its dialect
    text: str
    inputs: list[Value | None]  # None for a name that the operation itself introduces
    types: list[syntax.Type]

    @property
    def result_type(self):
        return self.types[-1]

    @property
    def keyword(self):
        """The word before the operands, such as a comparison's predicate."""
        return self.text.split(",")[0].strip()

    @property
    def is_uniform(self):
        return all(each.is_uniform for each in self.inputs)


def for_each(index, count):
    """The head of a C loop."""
    return f"for (int {index} = 0; {index} < {count}; {index}++)"


class Program:
    def __init__(self, lines, operations):
        self.lines = iter(lines)
        self.operations = operations
        self.values = {}  # by their names in the IR
        self.code = []
        self.numbers = itertools.count()

    def emit(self, *code):
        self.code.extend(code)

    @contextmanager
    def braces(self, head=""):
        self.emit(f"{head} {{")
        yield
        self.emit("}")

    def declare(self, element, shape, expression=None, is_uniform=False):
        """A new value. `expression` gives its element number `i`."""
        value = Value(f"v{next(self.numbers)}", element, shape, is_uniform or not shape)
        c_type = "ptr" if syntax.is_pointer(element) else element
        if value.is_uniform:
            self.emit(f"{c_type} {value.name};")
        else:  # a kernel's tiles would overflow the stack
            self.emit(f"static {c_type} {value.name}[{value.size}];")
        if expression:
            self.fill(value, expression)
        return value

    def copy_of(self, value):
        """A new value with the same elements, each of which may then change by itself."""
        return self.declare(value.element, value.shape, value.at())

    def fill(self, value, expression):
        if value.element in syntax.HALF_TYPES:
            expression = f"get_{value.element}(put_{value.element}({expression}))"
        elif value.element == "i1":
            expression = f"({expression}) & 1"
        loop = "" if value.is_uniform else for_each("i", value.size)
        self.emit(f"{loop} {value.at()} = {expression};")

    def assign(self, targets, sources):
        """Assigns all at once, through copies, since a loop may swap the values that it carries."""
        copies = [
            self.declare(source.element, source.shape, source.at(), source.is_uniform)
            for source in sources
        ]
        for target, copy in zip(targets, copies, strict=True):
            self.fill(target, copy.at())

    def translate_block(self, yields=()):
        """Translates up to the closing brace, and returns that line. Results go to `yields`."""
        for line in self.lines:
            if line.startswith("}"):
                return line
            self._translate(syntax.statement_of(line), yields)
        raise ValueError("the IR ends inside a block")

    def _translate(self, statement, yields):
        inputs = [self.values.get(name) for name in syntax.names_in(statement.text)]
        if statement.name in _YIELDS:
            self.assign(yields, inputs)
            return
        if statement.name == "scf.condition":
            goes_on, *passed = inputs
            self.assign(yields, passed)
            self.emit(f"if (!{goes_on.name}) break;")
            return
        name = statement.name.rpartition(".")[2]
        if name not in self.operations:
            raise NotImplementedError(f"simgpu cannot translate Triton's {name}{statement.text}")
        types = syntax.types_in(statement.text.partition(" : ")[2])
        made = self.operations[name](self, Operation(name, statement.text, inputs, types))
        if made:
            made = made if isinstance(made, list) else [made]
            self.values.update(zip(statement.results, made, strict=True))
