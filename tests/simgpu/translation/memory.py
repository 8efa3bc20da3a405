"""Pointers, loads and stores. An access outside the arguments' storage ends the kernel."""

from . import syntax
from .arithmetic import FORMS, NAN
from .program import for_each
from .syntax import HALF_TYPES

_ATOMIC_FORMS = {
    "fadd": FORMS["addf"],
    "add": FORMS["addi"],
    "max": FORMS["maxsi"],
    "min": FORMS["minsi"],
    "or": FORMS["ori"],
    "and": FORMS["andi"],
    "exch": "{1}",
}


def _add_to_pointer(program, op):
    pointer, offset = op.inputs
    step = syntax.bits_of(syntax.pointee_of(pointer.element)) // 8
    expression = f"{pointer.at()} + (long){offset.at()} * {step}"
    return program.declare(pointer.element, pointer.shape, expression, op.is_uniform)


def _optional(op, position, default):
    """The C expression for an operand that may be left out."""
    return op.inputs[position].at() if position < len(op.inputs) else default


def _check_access(program, pointer, mask):
    """Emits the check. Returns the memory as a C expression, and the type that it holds."""
    element = syntax.pointee_of(pointer.element)
    with program.braces():
        program.emit("long low = 1L << 62, high = 0;")
        # Without branches, gcc vectorises this search for the lowest and the highest address.
        with program.braces(for_each("i", pointer.size)):
            program.emit(
                f"long p = {pointer.at()}, a = {mask} ? p : 1L << 62, b = {mask} ? p : 0;",
                "low = a < low ? a : low;",
                "high = b > high ? b : high;",
            )
        width = syntax.bits_of(element) // 8
        program.emit(f"if (!inside(low, high + {width}, buffers)) return 1;")
    stored_as = "ui16" if element in HALF_TYPES else element
    return f"*({stored_as}*){pointer.at()}", element


def _load(program, op):
    pointer = op.inputs[0]
    mask = _optional(op, 1, "1")
    place, element = _check_access(program, pointer, mask)
    loaded = f"get_{element}({place})" if element in HALF_TYPES else place
    # A card leaves a masked lane undefined, so here it gets a value that will show.
    other = _optional(op, 2, NAN if syntax.is_float(element) else "-1")
    return program.declare(element, pointer.shape, f"{mask} ? {loaded} : {other}")


def _store(program, op):
    pointer, value = op.inputs[:2]
    mask = _optional(op, 2, "1")
    place, element = _check_access(program, pointer, mask)
    stored = f"put_{element}({value.at()})" if element in HALF_TYPES else value.at()
    program.emit(f"{for_each('i', pointer.size)} if ({mask}) {place} = {stored};")


def _atomic(program, op):
    """Programs run one after another, so a plain update is atomic."""
    pointer, value = op.inputs[:2]
    mask = _optional(op, 2, "1")
    place, element = _check_access(program, pointer, mask)
    if element in HALF_TYPES:
        raise NotImplementedError("simgpu has no atomics in half precision")
    before = program.declare(element, pointer.shape)
    after = _ATOMIC_FORMS[op.keyword].format(before.at(), value.at())
    with program.braces(f"{for_each('i', pointer.size)} if ({mask})"):
        program.emit(f"{before.at()} = {place};", f"{place} = {after};")
    return before


OPERATIONS = {"addptr": _add_to_pointer, "load": _load, "store": _store, "atomic_rmw": _atomic}
