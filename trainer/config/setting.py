"""One setting's declaration: what it means, which values it allows, and what it affects."""

import math
from collections.abc import Iterator
from dataclasses import MISSING, dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, NamedTuple, get_args


class Range(NamedTuple):
    description: str
    low: float
    high: float = 1e18

    @classmethod
    def between(cls, low: float, high: float) -> "Range":
        return cls(f"from {low} to {high}", low, high)


_JUST_ABOVE_0, _JUST_BELOW_1 = math.ulp(0), math.nextafter(1, 0)
AT_LEAST_0 = Range("0 or more", 0)
AT_LEAST_1 = Range("1 or more", 1)
POSITIVE = Range("above 0", _JUST_ABOVE_0)
BELOW_1 = Range("at least 0 and below 1", 0, _JUST_BELOW_1)
BETWEEN_0_AND_1 = Range("above 0 and below 1", _JUST_ABOVE_0, _JUST_BELOW_1)
UP_TO_1 = Range("above 0 and at most 1", _JUST_ABOVE_0, 1)
IMAGE_SIDE = Range.between(16, 2048)


class Affects(Enum):
    """Decides whether a stopped run may continue under another value."""

    RESULT = "the experiment, so a stopped run refuses another value"
    COMPUTATION = "where and how the same training is computed; a run may resume under another"
    NOTHING = "neither the weights nor the scores"


@dataclass(frozen=True)
class Setting:
    description: str
    choices: tuple[object, ...] | None = None
    allowed: Range | None = None
    affects: Affects = Affects.RESULT
    # A path, or a list of them, is taken as typed and not by Hydra's grammar.
    is_path: bool = False
    # Other settings, by full name, and the values under which this one is used.
    used_when: dict[str, tuple[object, ...]] | None = None


def setting(description: str, default: Any = MISSING, **details: Any) -> Any:
    """A dataclass field. `details` are those of `Setting`.

    Today's defaults are in conf/. The default here is what a run that was saved before the
    setting existed gets, so it must describe what the code did then.
    """
    metadata = {"setting": Setting(description, **details)}
    if isinstance(default, list | dict):
        return field(default_factory=default.copy, metadata=metadata)
    return field(default=default, metadata=metadata)


@dataclass(frozen=True)
class Given:
    """What the user asked for, as opposed to what the defaults supplied."""

    keys: tuple[str, ...] = ()
    # The option in use for each of Hydra's groups, such as {"recipe": "fast"}.
    choices: dict[str, str] = field(default_factory=dict)


@dataclass(kw_only=True)
class CommandConfig:
    json: bool = setting("Print the result as JSON.", False, affects=Affects.NOTHING)
    given: Given = field(default=Given(), compare=False, metadata={"omegaconf_ignore": True})


def group_class(annotation: Any) -> Any:
    """The dataclass in a field's type, which may be optional; None for a plain value."""
    return next(filter(is_dataclass, (annotation, *get_args(annotation))), None)


def declared(schema: Any, prefix: str = "") -> Iterator[tuple[str, Setting]]:
    """Every setting and group of a settings class, by its full name."""
    for member in fields(schema):
        if "setting" in member.metadata:
            yield prefix + member.name, member.metadata["setting"]
            if group := group_class(member.type):
                yield from declared(group, f"{prefix}{member.name}.")


def as_dict(config: Any) -> dict[str, Any]:
    """The settings as plain values."""
    values = {
        member.name: getattr(config, member.name)
        for member in fields(config)
        if "setting" in member.metadata
    }
    return {key: as_dict(value) if is_dataclass(value) else value for key, value in values.items()}


def from_dict(schema: Any, values: dict[str, Any]) -> Any:
    """Saved settings as today's class. New ones take their default; removed ones are dropped."""
    known = {}
    for member in fields(schema):
        if member.name in values:
            value, group = values[member.name], group_class(member.type)
            known[member.name] = from_dict(group, value) if group and value is not None else value
    return schema(**known)


def flatten(settings: dict[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, dict):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[prefix + key] = value
    return flat
