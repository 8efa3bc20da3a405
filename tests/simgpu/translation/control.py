"""Branches, loops, and a program's place in the grid."""

import re

from . import syntax
from .syntax import NAME


def _grid_axis(op):
    return "xyz".index(op.text.split()[0])


def _program_id(program, op):
    return program.declare("i32", (), f"id[{_grid_axis(op)}]")


def _program_count(program, op):
    return program.declare("i32", (), f"grid[{_grid_axis(op)}]")


def _declare_results(program, op):
    after_arrow = op.text.partition("->")[2].partition(" : ")[0]
    return [program.declare(*each) for each in syntax.types_in(after_arrow)]


def _declare_carried(program, text):
    """A variable for each `%name = %start` that a loop carries from turn to turn."""
    carried = []
    for name, start in re.findall(rf"({NAME}) = ({NAME})", text):
        program.values[name] = program.copy_of(program.values[start])
        carried.append(program.values[name])
    return carried


def _if(program, op):
    results = _declare_results(program, op)
    with program.braces(f"if ({op.inputs[0].name})"):
        closing_line = program.translate_block(results)
    if "else" in closing_line:
        with program.braces("else"):
            program.translate_block(results)
    return results


def _for(program, op):
    start, end, step = op.inputs[1:4]
    carried = _declare_carried(program, op.text.partition("iter_args")[2])
    counter = program.copy_of(start)
    program.values[syntax.names_in(op.text)[0]] = counter
    with program.braces(f"for (; {counter.name} < {end.name}; {counter.name} += {step.name})"):
        program.translate_block(carried)
    return carried


def _while(program, op):
    """The first block tests, and passes the results on. The second makes the next turn's values."""
    carried = _declare_carried(program, op.text)
    results = _declare_results(program, op)
    with program.braces("while (1)"):
        program.translate_block(results)
        if results:
            parameters = syntax.names_in(next(program.lines))
            program.values.update(zip(parameters, results, strict=True))
        program.translate_block(carried)
    return results


def _ignore(program, op):
    """These change no value when one thread runs the whole program."""


OPERATIONS = {
    "get_program_id": _program_id,
    "get_num_programs": _program_count,
    "if": _if,
    "for": _for,
    "while": _while,
    **dict.fromkeys(("return", "barrier", "assume", "assert"), _ignore),
}
