"""Hydra's part: a command and an option for each group -> the defaults that conf/ gives them."""

import copy
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache, partial
from pathlib import Path
from typing import Any, NamedTuple

import hydra
from hydra.core.config_store import ConfigStore
from hydra.core.global_hydra import GlobalHydra
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.utils import JobRuntime
from hydra.version import VersionBase
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from trainer.config import CONF, GROUPS
from trainer.config.schema import SCHEMAS
from trainer.config.setting import Job, flatten, nested
from trainer.config.yaml_text import literal, read_yaml
from trainer.system.errors import UserError
from trainer.system.processes import setting_flag
from trainer.system.registry import REGISTRIES, registered_options

# The recipe file of the networks that have none of their own.
_GENERIC = "generic"
_ROOT, _FILE = "trainer_root", "trainer_file"
_RUNNERS = ("launcher", "sweeper")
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


def composed_file(path: Path, folders: Sequence[str]) -> dict[str, Any]:
    """What a user's file says through its defaults list, without the defaults of conf/."""
    own = _in_hydras_form(path)
    entries = [entry for entry in own.defaults if not isinstance(entry, str)]
    listed = {str(group).lstrip("/") for entry in entries for group in entry}
    # `override` needs an earlier entry for its group.
    unlisted = [{group: None} for group in GROUPS if group not in listed]
    with private_hydra(path.parent.absolute(), _in_hydras_form):
        store = ConfigStore.instance().store
        # The commands and the options are empty here, and get their values with the job.
        for command in SCHEMAS:
            store(command, {})
        for group in GROUPS:
            for option in group_options(group, folders):
                store(option, {}, group, package="_global_")
        store("joblib", {}, "hydra/launcher")  # our own runner stands in for the plugin
        store(_FILE, own, package="_global_")
        store(_ROOT, {"defaults": [*unlisted, _FILE, "_self_"]})
        config = hydra.compose(_ROOT, [_search_path(folders)], return_hydra_config=True)
    values, choices = _with_choices(config)
    for group, option in choices.items():
        if values.get(f"{group}.name", option) != option:
            raise UserError(f"{path} and its defaults list choose two options for {group}")
    hydras = {
        f"hydra/{group}": config.hydra.runtime.choices[f"hydra/{group}"] for group in _RUNNERS
    }
    return choices | values | hydras | flatten({"hydra": _plain(own).get("hydra") or {}})


def _in_hydras_form(file: Any) -> Any:
    """`model: alexnet` becomes a name that other keys can join, and overrides come last."""
    settings = read_yaml(file)
    for group in GROUPS:
        if isinstance(settings.get(group), str):
            settings[group] = {"name": settings[group]}
    entries = settings.get("defaults") or []
    settings.defaults = sorted(entries, key=lambda entry: "override " in str(entry))
    return settings


def interpolated(values: Mapping[str, Any], job: Job, choices: Mapping[str, str]) -> dict[str, Any]:
    """With each ${...} replaced, as in a program of Hydra's own."""
    if "${" not in str(values):
        return dict(values)
    named = sorted(f"{key}={value}" for key, value in job.typed.items() if key != "output")
    with private_hydra():
        config = hydra.compose(None, return_hydra_config=True)
        config.hydra.job.name = job.command
        config.hydra.job.num = config.hydra.job.id = job.number
        config.hydra.job.override_dirname = literal(",".join(named))
        OmegaConf.update(config.hydra.runtime, "choices", dict(choices), force_add=True)
        HydraConfig.instance().set_config(config)
        now = partial(_formatted, job.started)
        OmegaConf.register_new_resolver("now", now, replace=True)
        resolved: Any = OmegaConf.to_container(OmegaConf.create(nested(values)), resolve=True)
    return flatten(resolved)


def _formatted(moment: time.struct_time, form: str) -> str:
    return time.strftime(form, moment)


@contextmanager
def private_hydra(folder: Path = CONF, load: Callable[[Any], Any] = read_yaml) -> Iterator[None]:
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
            setting_flag(HydraConfig.instance(), "cfg", None),
            setting_flag(OmegaConf, "load", staticmethod(load)),
        ):
            hydra.initialize_config_dir(str(folder), version_base="1.3")
            yield


def _hydras_own(stored: dict[str, Any]) -> dict[str, Any]:
    return {key: node for key, node in stored.items() if key.startswith(("hydra", "_dummy"))}


@cache
def _composed(
    command: str, selected: tuple[tuple[str, str], ...], folders: tuple[str, ...]
) -> Defaults:
    overrides = [f"{group}={_quoted(option)}" for group, option in selected]
    overrides.append(_search_path(folders))
    with private_hydra():
        for group, option in selected:
            if not _find(f"{group}/{option}", folders):
                ConfigStore.instance().store(option, {}, group)
        if model := dict(selected).get("model"):
            _store_generic_recipes(model, folders)
        return _with_choices(hydra.compose(command, overrides, return_hydra_config=True))


def _search_path(folders: Sequence[str]) -> str:
    return f"hydra.searchpath=[{','.join(_quoted(f'file://{folder}') for folder in folders)}]"


def _with_choices(config: Any) -> Defaults:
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
    node = {
        "policy" if group == "augment" else "name": name,
        "options": registered_options(group, name),
    }
    return node | {"size": "auto"} if group == "model" else node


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
