"""Hydra's part: a command and an option for each group -> the defaults that conf/ gives them."""

import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from functools import cache
from pathlib import Path
from typing import Any, NamedTuple

import hydra
import yaml
from hydra._internal.sources_registry import SourcesRegistry
from hydra.core.config_store import ConfigStore
from hydra.core.hydra_config import HydraConfig
from hydra.core.plugins import Plugins
from hydra.core.singleton import Singleton
from omegaconf import OmegaConf
from omegaconf.basecontainer import BaseContainer

from trainer.config import CONF, GROUPS
from trainer.config.layers import Layer, literal
from trainer.config.setting import Job, flatten, nested
from trainer.system.errors import UserError
from trainer.system.processes import setting_flag
from trainer.system.registry import REGISTRIES, registered_options

# A run's settings are about 300 nodes. A few nested aliases can stand for billions.
MAX_NODES = 10_000
_HYDRA_LOCK = threading.RLock()


class Defaults(NamedTuple):
    # With their interpolations unresolved.
    values: Layer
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
    if _find(f"{group}/{option}", ()):
        with private_hydra():
            return nested(composed_defaults(f"{group}/{option}", {}, ()).values)[group]
    return _registered_node(group, option) | {"options": registered_options(group, option)}


def defaults(command: str, choices: Layer, folders: tuple[str, ...]) -> Defaults:
    for group, option in choices.items():
        if isinstance(option, list):
            raise UserError(f"{group} takes one name", f"sweep several with --multirun {group}=a,b")
        _check_option(group, str(option), folders)
    # The user's own files may have been edited since the last call.
    compose = _composed.__wrapped__ if folders else _composed
    return compose(command, folders, **{group: str(option) for group, option in choices.items()})


@cache
def _composed(command: str, folders: tuple[str, ...], **choices: str) -> Defaults:
    with private_hydra():
        store = ConfigStore.instance().store
        for group, option in choices.items():
            if not _find(f"{group}/{option}", folders):
                store(option, _registered_node(group, option), group)
        # A network that has no file in a recipe takes the generic one.
        for recipe in group_options("recipe", folders) if "model" in choices else ():
            generic = _find(f"recipe/{recipe}/generic", folders)
            if generic and not _find(f"recipe/{recipe}/{choices['model']}", folders):
                store(choices["model"], read_yaml(generic), f"recipe/{recipe}", "_global_")
        return composed_defaults(command, choices, folders)


def composed_defaults(name: str, choices: Mapping[str, str], folders: Sequence[str]) -> Defaults:
    """Hydra's composition of the config `name`. Call it inside `private_hydra`."""
    overrides = [f"{group}={_quoted(option)}" for group, option in choices.items()]
    search_path = ",".join(_quoted(f"file://{folder}") for folder in folders)
    overrides.append(f"hydra.searchpath=[{search_path}]")
    values: Any = OmegaConf.to_container(hydra.compose(name, overrides, return_hydra_config=True))
    used = values.pop("hydra")["runtime"]["choices"]
    return Defaults(flatten(values), {group: used[group] for group in GROUPS if used.get(group)})


def interpolated(values: Layer, job: Job, choices: Mapping[str, str]) -> Layer:
    """With each ${...} replaced, as in a program of Hydra's own."""
    if "${" not in str(values):
        return values
    named = sorted(f"{key}={value}" for key, value in job.typed.items() if key != "output")
    with private_hydra():
        config = hydra.compose(None, return_hydra_config=True)
        config.hydra.job.name = job.command
        config.hydra.job.num = config.hydra.job.id = job.number
        config.hydra.job.override_dirname = literal(",".join(named))
        OmegaConf.update(config.hydra.runtime, "choices", dict(choices), force_add=True)
        HydraConfig.instance().set_config(config)
        OmegaConf.register_new_resolver(
            "now", lambda form: time.strftime(form, job.started), replace=True
        )
        resolved: Any = OmegaConf.to_container(OmegaConf.create(nested(values)), resolve=True)
    return flatten(resolved)


def read_yaml(file: Any) -> Any:
    """As `OmegaConf.load`, but a file that would take long to expand is refused."""
    text = file.read() if hasattr(file, "read") else Path(file).read_text(encoding="utf-8-sig")
    nodes = [yaml.compose(text, getattr(yaml, "CSafeLoader", yaml.SafeLoader))]
    for node in nodes:
        if isinstance(node, yaml.MappingNode):
            nodes += [part for pair in node.value for part in pair]
        elif isinstance(node, yaml.SequenceNode):
            nodes += node.value
        if len(nodes) > MAX_NODES:
            raise UserError(f"a settings file may hold {MAX_NODES:,} values, aliases included")
    return OmegaConf.create(text)


@contextmanager
def private_hydra(folder: Path = CONF, load: Callable[[Any], Any] = read_yaml) -> Iterator[None]:
    """Gives Hydra new singletons, since a caller's own Hydra program may be using the old ones."""
    with _HYDRA_LOCK:
        # Plugins are slow to discover, and discovering them adds to the store.
        discovered = {kind: kind.instance() for kind in (Plugins, SourcesRegistry)}
        stored = ConfigStore.instance().repo
        with (
            setting_flag(Singleton, "_instances", discovered),
            setting_flag(BaseContainer, "_resolvers", dict(BaseContainer._resolvers)),
            setting_flag(OmegaConf, "load", staticmethod(load)),
        ):
            # Hydra would take a caller's stored config called "train" as the schema of ours.
            hydras_own = [key for key in stored if key.startswith(("hydra", "_dummy"))]
            ConfigStore.instance().repo = {key: stored[key] for key in hydras_own}
            hydra.initialize_config_dir(str(folder), version_base="1.3")
            yield


def _registered_node(group: str, name: str) -> dict[str, Any]:
    return {"name": name, "size": "auto"} if group == "model" else {"name": name}


def _check_option(group: str, option: str, folders: Sequence[str]) -> None:
    options = group_options(group, folders)
    if option in options:
        return
    advice = None
    if group == "data":
        advice = "a data set's folder goes in data.root="
    elif group in ("model", "loss", "augment", "optimizer"):
        advice = "for one of your own, add plugins=FILE for the file that registers it"
    raise UserError(f"{group}={option} is not one of {', '.join(options)}", advice)


def _find(name: str, folders: Sequence[str]) -> Path | None:
    paths = (Path(folder, f"{name}.yaml") for folder in (str(CONF), *folders))
    return next(filter(Path.is_file, paths), None)


def _quoted(text: str) -> str:
    return "'" + text.replace("'", "\\'") + "'"
