"""Triton's IR as C. Each tensor is an array, and each load and store is checked.

Each module has a table, `OPERATIONS`, of functions that take the `Program` and one `Operation`.
They emit its C, and return the value that it makes, a list of values, or None.
"""

from pathlib import Path

from . import arithmetic, control, memory, reductions, shapes, syntax
from .program import Program

_OPERATIONS = (
    arithmetic.OPERATIONS
    | control.OPERATIONS
    | memory.OPERATIONS
    | reductions.OPERATIONS
    | shapes.OPERATIONS
)
_SIGNATURE = (
    "static int program(const long* args, const long* buffers, const int* id, const int* grid)"
)


def to_c(ir):
    """Returns the source of a library with `run(args, buffers, grid)`; see prelude.h."""
    program = Program(syntax.lines_of(ir), _OPERATIONS)
    header = next(line for line in program.lines if line.startswith("tt.func"))
    with program.braces(_SIGNATURE):
        for number, (name, element) in enumerate(syntax.parameters_of(header)):
            word = f"args[{number}]"
            if syntax.is_float(element):
                word = f"BITS(long, double, {word})"
            program.values[name] = program.declare(element, (), word)
        program.translate_block()
        program.emit("return 0;")
    prelude = Path(__file__).with_name("prelude.h").read_text()
    return prelude + "\n".join(program.code)
