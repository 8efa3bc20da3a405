"""Constants, and operations on each element by itself."""

import re
import struct

from . import syntax
from .syntax import HALF_TYPES

# {0}, {1} and {2} are the operands. {u} casts to unsigned, {w} is the width in bits, and {f} ends
# the name of a function of floats. Where C would trap or be undefined, a card is not.
FORMS = {
    "addi": "{0} + {1}",
    "subi": "{0} - {1}",
    "muli": "{0} * {1}",
    "mulhiui": "(unsigned __int128){u}{0} * {u}{1} >> {w}",
    "divsi": "{1} ? {0} / {1} : -1",
    "remsi": "{1} ? {0} % {1} : -1",
    "divui": "{1} ? {u}{0} / {u}{1} : -1",
    "remui": "{1} ? {u}{0} % {u}{1} : -1",
    "andi": "{0} & {1}",
    "ori": "{0} | {1}",
    "xori": "{0} ^ {1}",
    "shli": "{u}{1} < {w} ? {u}{0} << {1} : 0",
    "shrui": "{u}{1} < {w} ? {u}{0} >> {1} : 0",
    "shrsi": "{0} >> ({u}{1} < {w} ? {1} : {w} - 1)",
    "maxsi": "{0} > {1} ? {0} : {1}",
    "minsi": "{0} < {1} ? {0} : {1}",
    "maxui": "{u}{0} > {u}{1} ? {0} : {1}",
    "minui": "{u}{0} < {u}{1} ? {0} : {1}",
    "absi": "{0} < 0 ? -{0} : {0}",
    "addf": "{0} + {1}",
    "subf": "{0} - {1}",
    "mulf": "{0} * {1}",
    "divf": "{0} / {1}",
    "precise_divf": "{0} / {1}",
    "remf": "__builtin_fmod{f}({0}, {1})",
    "fma": "{0} * {1} + {2}",
    "negf": "-{0}",
    "absf": "__builtin_fabs{f}({0})",
    # These two pass over a NaN, and the next two keep it.
    "maxnumf": "{0} > {1} || {1} != {1} ? {0} : {1}",
    "minnumf": "{0} < {1} || {1} != {1} ? {0} : {1}",
    "maximumf": "{0} > {1} || {0} != {0} ? {0} : {1}",
    "minimumf": "{0} < {1} || {0} != {0} ? {0} : {1}",
    "clampf": "{0} < {1} ? {1} : {0} > {2} ? {2} : {0}",
    "rsqrt": "1 / __builtin_sqrt{f}({0})",
    "precise_sqrt": "__builtin_sqrt{f}({0})",
}
_FUNCTIONS = "sqrt", "floor", "ceil", "exp", "exp2", "log", "log2", "sin", "cos", "erf"
FORMS |= {name: "__builtin_" + name + "{f}({0})" for name in _FUNCTIONS}
_CASTS = (
    "extsi",
    "extui",
    "trunci",
    "extf",
    "truncf",
    "sitofp",
    "uitofp",
    "fptosi",
    "fptoui",
    "fp_to_fp",
    "int_to_ptr",
    "ptr_to_int",
)
_COMPARISONS = {"eq": "==", "ne": "!=", "lt": "<", "le": "<=", "gt": ">", "ge": ">="}
NAN = "(0 / 0.)"
_WORDS = {"true": "1", "false": "0", "inf": "(1 / 0.)", "-inf": "(-1 / 0.)", "nan": NAN}


def _to_unsigned(value):
    """The C cast, or nothing if the value is no integer."""
    return f"(u{value.element})" if value.element.startswith("i") else ""


def _formula(program, op):
    first = op.inputs[0]
    expression = FORMS[op.name].format(
        *(each.at() for each in op.inputs),
        u=_to_unsigned(first),
        w=syntax.bits_of(first.element),
        f="" if first.element == "f64" else "f",
    )
    return program.declare(first.element, first.shape, expression, op.is_uniform)


def _compare(program, op):
    """A predicate that starts with `u` means unsigned for integers, and for floats "or a NaN"."""
    predicate = op.keyword
    first = op.inputs[0]
    cast = _to_unsigned(first) if predicate.startswith("u") else ""
    a, b = (cast + each.at() for each in op.inputs)
    if predicate == "one":  # unequal, and neither is a NaN
        expression = f"{a} < {b} || {a} > {b}"
    else:
        expression = f"{a} {_COMPARISONS[predicate[-2:]]} {b}"
    if op.name == "cmpf" and predicate.startswith("u"):
        expression += f" || {a} != {a} || {b} != {b}"
    return program.declare("i1", first.shape, expression, op.is_uniform)


def _select(program, op):
    condition, chosen, other = op.inputs
    expression = f"{condition.at()} ? {chosen.at()} : {other.at()}"
    return program.declare(chosen.element, chosen.shape, expression, op.is_uniform)


def _cast(program, op):
    """C converts on assignment, so only the sign needs care."""
    [x] = op.inputs
    prefix = ""
    if op.name in ("extui", "uitofp"):
        prefix = _to_unsigned(x)
    elif op.name == "fptoui":
        prefix = "(long)"
    elif op.name in ("extsi", "sitofp") and x.element == "i1":
        prefix = "-"  # as a signed number of one bit, a truth is -1
    return program.declare(*op.result_type, prefix + x.at(), x.is_uniform)


def _bitcast(program, op):
    [x] = op.inputs
    element, shape = op.result_type
    if syntax.is_pointer(element):
        return x._replace(element=element)
    bits = f"put_{x.element}({x.at()})" if x.element in HALF_TYPES else x.at()
    if element in HALF_TYPES:
        expression = f"get_{element}({bits})"
    elif element == "i16":
        expression = bits
    else:
        expression = f"BITS({x.element}, {element}, {bits})"
    return program.declare(element, shape, expression, x.is_uniform)


def _constant(program, op):
    element, shape = op.result_type if op.types else ("i1", ())
    text = re.sub(r"dense<(.*?)>", r"\1", op.text).split()[0]
    return program.declare(element, shape, _literal(text, element), is_uniform=True)


def _literal(text, element):
    if not syntax.is_float(element):
        return _WORDS.get(text, text + "L")
    if text.startswith("0x"):  # the float's bits
        code = {"f16": "e", "f64": "d"}.get(element, "f")
        bits = int(text, 16) << (16 if element == "bf16" else 0)
        [number] = struct.unpack(code, bits.to_bytes(struct.calcsize(code), "little"))
        text = repr(number)
    return _WORDS.get(text, text)


def _poison(program, op):
    return program.declare(*op.result_type, "-1", is_uniform=True)


OPERATIONS = {
    **dict.fromkeys(FORMS, _formula),
    **dict.fromkeys(_CASTS, _cast),
    "cmpi": _compare,
    "cmpf": _compare,
    "select": _select,
    "bitcast": _bitcast,
    "constant": _constant,
    "poison": _poison,
}
