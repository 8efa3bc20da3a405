"""One setting's declaration: what it means, which values it allows, and what it affects."""

import math
import time
from collections.abc import Iterator, Mapping
from dataclasses import MISSING, Field, dataclass, field, fields, is_dataclass
from enum import Enum
from typing import Any, NamedTuple, get_args

# A value beyond this is a slip of the keyboard, and may overflow a 64-bit integer.
LARGEST_NUMBER = 1e18


class Range(NamedTuple):
    description: str
    low: float
    high: float = LARGEST_NUMBER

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

    EXPERIMENT = "what the saved state means, so a stopped run refuses another value"
    COURSE = "how training goes on; resume= may change it, and the change is recorded"
    COMPUTATION = "where and how the same training is computed; a run may resume under another"
    NOTHING = "neither the weights nor the scores"


@dataclass(frozen=True)
class Setting:
    description: str
    choices: tuple[object, ...] | None = None
    allowed: Range | None = None
    affects: Affects = Affects.EXPERIMENT
    # Whether it may be `auto`. The field then holds its default until the plan works it out.
    auto: bool = False
    # A path, or a list of them, is taken as typed and not by Hydra's grammar.
    is_path: bool = False
    # Other settings, by full name, and the values under which this one is used.
    used_when: dict[str, tuple[object, ...]] | None = None


def changeable(description: str, default: Any = MISSING, **details: Any) -> Any:
    """A `setting` that resume= may change."""
    return setting(description, default, affects=Affects.COURSE, **details)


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
class Job:
    """What one command, or one job of a sweep, is composed from. Later layers of settings win."""

    command: str
    # Each maps a full name to its value, or a group's name to its option. `implied` holds the
    # defaults that follow from the weights of init=.
    implied: dict[str, Any] = field(default_factory=dict)
    from_file: dict[str, Any] = field(default_factory=dict)
    typed: dict[str, Any] = field(default_factory=dict)
    # The user's own folders of group options, from --config-dir.
    folders: tuple[str, ...] = ()
    number: int = 0
    in_sweep: bool = False
    # The time for ${now:...}, which all the jobs of a sweep share.
    started: time.struct_time = field(default_factory=time.localtime)

    @property
    def has_complete_file(self) -> bool:
        """Whether its file lists every setting, as a run's config.yaml and --cfg job do."""
        return self.from_file.keys() >= {"recipe.lr", "recipe.batch_size", "augment.crop", "epochs"}


@dataclass(frozen=True)
class Request:
    """What the user asked for. A run stores all of it but the job."""

    # The settings and groups that the user's words and files name.
    keys: tuple[str, ...] = ()
    # The option in use for each of Hydra's groups, such as {"recipe": "fast"}.
    choices: dict[str, str] = field(default_factory=dict)
    # The settings that are left to the plan.
    auto: tuple[str, ...] = ()
    job: Job | None = None

    def state_dict(self) -> dict[str, Any]:
        return {"keys": self.keys, "choices": self.choices, "auto": self.auto}


@dataclass(frozen=True, kw_only=True)
class CommandConfig:
    json: bool = setting("Print the result as JSON.", False, affects=Affects.NOTHING)
    request: Request = field(default=Request(), compare=False, metadata={"omegaconf_ignore": True})

    def is_auto(self, key: str) -> bool:
        return key in self.request.auto


def group_class(annotation: Any) -> Any:
    """The dataclass in a field's type, which may be optional; None for a plain value."""
    return next(filter(is_dataclass, (annotation, *get_args(annotation))), None)


def declared(schema: Any) -> Iterator[tuple[str, Setting]]:
    """Every setting and group of a settings class, by its full name."""
    for key, member in declared_fields(schema).items():
        yield key, member.metadata["setting"]


def declared_fields(schema: Any, prefix: str = "") -> dict[str, Field[Any]]:
    """The dataclass fields behind `declared`, for their types and defaults."""
    found = {}
    for member in fields(schema):
        if "setting" in member.metadata:
            found[prefix + member.name] = member
            if group := group_class(member.type):
                found |= declared_fields(group, f"{prefix}{member.name}.")
    return found


def field_default(member: Field[Any]) -> Any:
    """MISSING for a setting without one."""
    return member.default if member.default_factory is MISSING else member.default_factory()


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


def flatten(settings: Mapping[str, Any], prefix: str = "") -> dict[str, Any]:
    flat: dict[str, Any] = {}
    for key, value in settings.items():
        if isinstance(value, Mapping):
            flat |= flatten(value, f"{prefix}{key}.")
        else:
            flat[f"{prefix}{key}"] = value
    return flat


def nested(flat: Mapping[str, Any]) -> dict[str, Any]:
    """The inverse of `flatten`."""
    settings: dict[str, Any] = {}
    for key, value in flat.items():
        *groups, name = key.split(".")
        node = settings
        for group in groups:
            if not isinstance(node.get(group), dict):
                node[group] = {}
            node = node[group]
        node[name] = value
    return settings


def spelled(value: object) -> str:
    """A value as it is typed on the command line."""
    if isinstance(value, list | tuple):
        return f"[{','.join(map(spelled, value))}]"
    if isinstance(value, bool):
        return str(value).lower()
    return "null" if value is None else str(value)
