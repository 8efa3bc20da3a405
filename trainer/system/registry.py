"""Tables of named parts, which the package and users' plugins add to."""

import difflib
import inspect
from collections.abc import Callable, Iterable
from typing import Any, Generic, TypeVar

from trainer.system.errors import UserError
from trainer.system.plugins import note_registration

Entry = TypeVar("Entry")
# By kind: model, loss, augment and optimizer. Each appears once its module has been imported.
REGISTRIES: dict[str, "Registry[Any]"] = {}


class Registry(Generic[Entry]):
    def __init__(self, kind: str) -> None:
        self.kind = kind
        self.entries: dict[str, Entry] = {}
        # The defaults of each entry's `KIND.options.*` settings.
        self.options: dict[str, dict[str, Any]] = {}
        self._built_in: set[str] = set()
        # The digest of each entry's plugin, or None for one that no plugin registered.
        self.digests: dict[str, str | None] = {}
        REGISTRIES[kind] = self

    def add_built_in(self, name: str, entry: Entry) -> None:
        self.add(name, entry)
        self._built_in.add(name)

    def add(self, name: str, entry: Entry, options: dict[str, Any] | None = None) -> None:
        """A user's name may be registered again, as it is when a notebook's cell runs twice."""
        if name in self._built_in:
            raise UserError(
                f"the {self.kind} '{name}' is built in", "register yours under another name"
            )

        def store() -> None:
            self.entries[name] = entry
            self.options[name] = options or {}
            self.digests[name] = digest

        digest = note_registration(store)
        store()

    def user_names(self) -> list[str]:
        return [name for name in self.entries if name not in self._built_in]

    def __getitem__(self, name: str) -> Entry:
        if name not in self.entries:
            close = difflib.get_close_matches(name, self.entries, n=1)
            guess = f"did you mean '{close[0]}'? Otherwise " if close else ""
            raise UserError(
                f"no {self.kind} called '{name}' is registered",
                f"{guess}add plugins=FILE for the file that registers it",
            )
        return self.entries[name]


def local_parts(names: Iterable[tuple[str, str]]) -> list[str]:
    """Of these kinds and names, those that a script registered, which no child process learns."""
    return [
        f"{kind}={name}"
        for kind, name in names
        if registered_options(kind, name) is not None and not REGISTRIES[kind].digests[name]
    ]


def registered_options(kind: str, name: object) -> dict[str, Any] | None:
    """The `KIND.options.*` of a part that the user registered; None for any other name."""
    registry = REGISTRIES.get(kind)
    return registry.options[str(name)] if registry and name in registry.user_names() else None


def keyword_defaults(function: Callable[..., Any], skip: int) -> dict[str, Any]:
    """The parameters after the first `skip` whose defaults can be written as settings."""
    parameters = list(inspect.signature(function).parameters.values())[skip:]
    return {
        parameter.name: parameter.default
        for parameter in parameters
        if isinstance(parameter.default, bool | int | float | str | None)
    }
