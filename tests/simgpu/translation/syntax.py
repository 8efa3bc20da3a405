"""Reading the text of Triton's IR."""

import re
from typing import NamedTuple

NAME = r"%[\w.$-]+(?:#\d+)?"
HALF_TYPES = "f16", "bf16"
_POINTER = r"!tt\.ptr<\w+>"
_TYPE = rf"tensor<(?:\d+x)*(?:{_POINTER}|\w+)>|{_POINTER}|\b(?:bf|[if])\d+\b"
# A place in the source, with its parentheses nested up to four deep.
_LOCATION = r" ?loc\((?:[^()]|\((?:[^()]|\((?:[^()]|\([^()]*\))*\))*\))*\)"
# Results are written `%a = `, `%a, %b = ` or `%a:2 = `, and some operations' names are quoted.
_STATEMENT = re.compile(
    rf"(?:(?P<first>{NAME})(?::(?P<count>\d+))?(?P<others>(?:, {NAME})*) = )?"
    r'"?(?P<name>[\w.]+)"?(?P<text>.*)'
)


class Type(NamedTuple):
    element: str  # as the IR spells it
    shape: tuple[int, ...]


class Statement(NamedTuple):
    results: list[str]
    name: str  # with its dialect, as in `tt.load`
    text: str  # all that follows the name


def lines_of(ir):
    """The lines, without locations, their aliases, or blank ones."""
    lines = re.sub(_LOCATION, "", ir).splitlines()
    return [line.strip() for line in lines if line.strip() and not line.startswith("#")]


def statement_of(line):
    found = _STATEMENT.match(line)
    if found["count"]:
        results = [f"{found['first']}#{number}" for number in range(int(found["count"]))]
    elif found["first"]:
        results = [found["first"], *names_in(found["others"])]
    else:
        results = []
    return Statement(results, found["name"], found["text"])


def parameters_of(header):
    """The name and element type of each of a function's parameters."""
    pairs = re.findall(rf"({NAME}): ({_TYPE})", header)
    return [(name, _type_of(text).element) for name, text in pairs]


def names_in(text):
    return re.findall(NAME, text)


def types_in(text):
    return [_type_of(each) for each in re.findall(_TYPE, text)]


def _type_of(text):
    sizes, element = re.fullmatch(rf"(?:tensor<((?:\d+x)*))?({_POINTER}|\w+)>?", text).groups()
    return Type(element, tuple(map(int, re.findall(r"\d+", sizes or ""))))


def is_pointer(element):
    return element.startswith("!tt.ptr")


def is_float(element):
    return element.startswith(("f", "bf"))


def pointee_of(element):
    return element.removeprefix("!tt.ptr<").removesuffix(">")


def bits_of(element):
    """How wide the element is in memory, where a truth takes a byte."""
    return 64 if is_pointer(element) else max(8, int(re.sub(r"\D", "", element)))
