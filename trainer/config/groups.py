"""Hydra's part: a command and an option for each group -> the defaults that conf/ gives them."""

import copy
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from trainer.config import CONF, GROUPS
from trainer.config.setting import flatten
from trainer.system.errors import UserError
from trainer.system.processes import setting_flag
from trainer.system.registry import REGISTRIES, registered_options

# The recipe file of the networks that have none of their own.
_GENERIC = "generic"
_HYDRA_LOCK = threading.RLock()


class Defaults(NamedTuple):
    # By full name, with their interpolations unresolved.
    values: dict[str, Any]
    choices: dict[str, str]


def group_options(group: str, folders: Sequence[str] = ()) -> list[str]:
    files = {
        path.stem for folder in (str(CONF), *folders) for path in Path(folder, group).glob("*.yaml")
    }
    registered = REGISTRIES[group].user_names() if group in REGISTRIES else []
    return sorted({*files, *registered})


def option_values(group: str, option: str) -> dict[str, Any]:
    """What `group=option` sets, by names within the group."""
    _check_option(group, option, ())
    if not _find(f"{group}/{option}", ()):
        return _registered_node(group, option)
    with private_hydra():
        return _plain(hydra.compose(f"{group}/{option}"))[group]


def defaults(command: str, choices: Mapping[str, str], folders: Sequence[str] = ()) -> Defaults:
    for group, option in choices.items():
        _check_option(group, option, folders)
    registered = {
        group: option
        for group, option in choices.items()
        if not _find(f"{group}/{option}", folders)
    }
    # A registered augmentation is added to the recipe's crops and flips.
    selected = {group: option for group, option in choices.items() if group != "augment"}
    if "augment" in choices and "augment" not in registered:
        selected["augment"] = choices["augment"]
    # The user's own files may have been edited since the last call.
    compose = _composed.__wrapped__ if folders else _composed
    found = copy.deepcopy(compose(command, tuple(sorted(selected.items())), tuple(folders)))
    for group, option in registered.items():
        found.values.update(flatten({group: _registered_node(group, option)}))
    return found


def launcher_settings(overrides: Sequence[str]) -> dict[str, Any]:
    """`hydra.launcher`, as Hydra's own overrides leave it."""
    with private_hydra():
        return _plain(hydra.compose(None, list(overrides), return_hydra_config=True).hydra.launcher)


@contextmanager
def private_hydra() -> Iterator[None]:
    """Hydra keeps its state in singletons, which a caller's own Hydra program may be using."""
    with _HYDRA_LOCK:
        Plugins.instance()  # launchers add their settings to the store when they are discovered
        state = GlobalHydra.instance()
        store = ConfigStore.instance()
        with (
            setting_flag(state, "hydra", None),
            # Hydra would take a caller's stored config called "train" as the schema of ours.
            setting_flag(store, "repo", _hydras_own(store.repo)),
            setting_flag(VersionBase.instance(), "version_base", None),
            setting_flag(JobRuntime(), "conf", OmegaConf.create()),
            setting_flag(BaseContainer, "_resolvers", dict(BaseContainer._resolvers)),
        ):
            hydra.initialize_config_dir(str(CONF), version_base="1.3")
            yield


def _hydras_own(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: node for key, node in stored.items() if key.startswith(("hydra", "_dummy"))}


@cache
def _composed(
    command: str, selected: tuple[tuple[str, str], ...], folders: tuple[str, ...]
) -> Defaults:
    overrides = [f"{group}={_quoted(option)}" for group, option in selected]
    overrides.append(f"hydra.searchpath=[{','.join(_quoted(f'file://{f}') for f in folders)}]")
    with private_hydra():
        for group, option in selected:
            if not _find(f"{group}/{option}", folders):
                ConfigStore.instance().store(option, {}, group)
        if model := dict(selected).get("model"):
            _store_generic_recipes(model, folders)
        config = hydra.compose(command, overrides, return_hydra_config=True)
    in_use = config.hydra.runtime.choices
    values = _plain(config)
    del values["hydra"]
    return Defaults(
        flatten(values), {group: in_use[group] for group in GROUPS if in_use.get(group)}
    )


def _store_generic_recipes(model: str, folders: Sequence[str]) -> None:
    for recipe in group_options("recipe", folders):
        generic = _find(f"recipe/{recipe}/{_GENERIC}", folders)
        if generic and not _find(f"recipe/{recipe}/{model}", folders):
            node = OmegaConf.load(generic)
            ConfigStore.instance().store(model, node, f"recipe/{recipe}", package="_global_")


def _registered_node(group: str, name: str) -> dict[str, Any]:
    return {
        "policy" if group == "augment" else "name": name,
        "options": registered_options(group, name),
    }


def _check_option(group: str, option: object, folders: Sequence[str]) -> None:
    options = group_options(group, folders)
    if option in options:
        return
    hint = ""
    if group == "data":
        hint = "; a data set's folder goes in data.root="
    elif group in ("model", "loss", "augment", "optimizer"):
        hint = "; for one of your own, add plugins=FILE for the file that registers it"
    raise UserError(f"{group}={option} is not one of {', '.join(options)}{hint}")


def _find(name: str, folders: Sequence[str]) -> Path | None:
    paths = (Path(folder, f"{name}.yaml") for folder in (str(CONF), *folders))
    return next(filter(Path.is_file, paths), None)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"


def _plain(config: Any) -> Any:
    return OmegaConf.to_container(config)
