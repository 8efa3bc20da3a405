"""Whether a command continues the run in its folder, and with which settings."""

import shlex
from dataclasses import replace
from typing import Any

from trainer.config import GROUPS
from trainer.config.commands.train import TrainConfig
from trainer.config.compose import with_implied
from trainer.config.setting import (
    Affects,
    Request,
    as_dict,
    declared,
    flatten,
    from_dict,
    nested,
    spelled,
)
from trainer.config.unused import refuse_unused_changes
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.registry import REGISTRIES
from trainer.training.defaults import RATES, with_rates
from trainer.training.state import Progress
from trainer.weights.checkpoint import Checkpoint, Tensors

# The data is compared by its images, and not by the option that finds them.
_GROUPS = [group for group in GROUPS if group != "data"]
_AFFECTS = {key: setting.affects for key, setting in declared(TrainConfig)}
# These belong to each command, and never to the run.
_OF_THE_COMMAND = ("output", "resume", "json", "plugins")

# By key, the value before and after. An edited plugin shows as KIND.code.
Changes = dict[str, list[Any]]


def stored_settings(saved: Checkpoint, folder: str | None) -> TrainConfig:
    if not saved.training:
        raise UserError(f"{folder}/last.pt holds weights only", "start from it with init=")
    return replace(from_dict(TrainConfig, saved.config), request=Request(**saved.training.request))


def merged(asked: TrainConfig, stored: TrainConfig) -> TrainConfig:
    """The run's own plan, with the command's value for each setting that the command is about.

    Defaults and recipes may have changed since the run began, and it keeps those that it began
    with. Without resume=, the command is also about all that the first one named: leaving a setting
    out makes another command.
    """
    if asked.init and stored.model.options and not asked.resume:
        # Only the network can tell that model.dropout is short for model.options.dropout.
        asked = with_implied(
            asked, {"model": as_dict(stored.model), "optimizer": stored.optimizer.name}
        )
    new, old = asked.request, stored.request
    named = {*new.keys, *(() if asked.resume else old.keys)}
    replaced = {g for g in _GROUPS if g in named and new.choices.get(g) != old.choices.get(g)}
    if asked.resume and "recipe" in replaced:
        raise _another_experiment(f"recipe={new.choices['recipe']}", asked)

    def is_commands(key: str) -> bool:
        group = key.partition(".")[0]
        if key in new.auto and key in old.auto:
            return False
        if key in named or key in _OF_THE_COMMAND or group in replaced:
            return True
        is_free = _affects(key) in (Affects.COMPUTATION, Affects.NOTHING) and group != "recipe"
        # The recipe and the network together choose every other default.
        return not asked.resume and (is_free or bool(replaced & {"recipe", "model"}))

    values = {key: value for key, value in flatten(as_dict(stored)).items() if not is_commands(key)}
    values |= {key: value for key, value in flatten(as_dict(asked)).items() if is_commands(key)}
    auto = [key for key in old.auto if not is_commands(key)] + list(filter(is_commands, new.auto))
    if values["recipe.lr"] != stored.recipe.lr and "optimizer.lr" not in named:
        auto.append("optimizer.lr")
    choices = old.choices | {
        group: new.choices[group] for group in replaced if group in new.choices
    }
    request = Request(tuple(dict.fromkeys([*old.keys, *new.keys])), choices, tuple(auto))
    return replace(from_dict(TrainConfig, nested(values)), request=request)


def with_new_rates(
    config: TrainConfig, stored: TrainConfig, images: int, tensors: Tensors
) -> TrainConfig:
    """An `auto` rate is worked out again only when what it follows has changed."""
    keys = {key for key in RATES if not stored.is_auto(key)}
    if config.recipe != stored.recipe:
        keys.add("optimizer.lr")
    if config.epochs > stored.epochs:
        keys.add("optimizer.muon_decay")
    return with_rates(config, images, tensors, keys)


def refuse_another_experiment(config: TrainConfig, asked: TrainConfig, saved: Checkpoint) -> None:
    fixed = _affecting(_differences(config, saved), Affects.EXPERIMENT)
    if fixed and asked.resume:
        raise _another_experiment(_listed(fixed), asked)
    if fixed:
        raise _other_settings(fixed, config, saved)


def allowed_changes(
    config: TrainConfig, asked: TrainConfig, saved: Checkpoint, hardware: str
) -> Changes:
    """What changes in the run's course. Only `resume=` may ask for that."""
    assert saved.training
    differing = _differences(config, saved)
    changes = _affecting(differing, Affects.COURSE)
    has_moved = hardware != saved.training.hardware
    # Other hardware may need the batch cut up differently.
    if not asked.resume and changes.keys() - ({"accumulate"} if has_moved else set()):
        raise _other_settings(changes, config, saved)
    now = flatten(as_dict(config))
    refuse_unused_changes([key for key in changes if key in asked.request.keys], now)
    config.check()
    if has_moved:
        say(f"moving from {saved.training.hardware} to {hardware}; the result may not be bit-equal")
    if told := changes | _affecting(differing, Affects.COMPUTATION):
        say(f"continuing with {_listed(told)}")
    return changes


def with_changes(saved: Checkpoint, config: TrainConfig, changes: Changes) -> Checkpoint:
    """The checkpoint of a run that goes on under other settings."""
    assert saved.training
    progress = Progress.from_state_dict(saved.training.progress)
    # A run has to end with a validation.
    is_scored = all(line["val_top1"] is not None for line in progress.history[-1:])
    can_end_here = progress.history and is_scored and not progress.epoch.steps
    fewest = progress.epochs_done if can_end_here else progress.next_epoch
    if config.epochs < fewest:
        raise UserError(f"the run is at step {progress.step:,}", f"use epochs={fewest} or more")
    if config.epochs < progress.next_epoch and changes.keys() != {"epochs"}:
        # Otherwise the scores would pass for those of settings under which nothing was trained.
        words = _words_that_change(changes, config, saved) or ()
        raise UserError(
            f"the run has done its {config.epochs} epochs, so {_listed(changes)} needs more",
            f"go on with: {resume_command(config, *words)}",
        )
    if "epochs" in changes and progress.epochs_done >= changes["epochs"][0]:
        progress.schedule_start = progress.step
    progress.changes.append({"step": saved.step, "epoch": saved.epoch, "changed": changes})
    training = replace(
        saved.training,
        progress=progress.state_dict(),
        request=config.request.state_dict(),
        code=plugin_code(config),
    )
    return replace(saved, config=saved_settings(config), training=training)


def longer(epochs: int) -> int:
    """The length to suggest for a run that has finished."""
    return 2 * epochs or 5


def saved_settings(config: TrainConfig) -> dict[str, Any]:
    return as_dict(replace(config, resume=None))


def plugin_code(config: TrainConfig) -> dict[str, str]:
    """The digest of the plugin behind each part that has one."""
    digests = {kind: REGISTRIES[kind].digests.get(name) for kind, name in config.parts}
    return {kind: digest for kind, digest in digests.items() if digest}


def resume_command(config: TrainConfig, *settings: str) -> str:
    # A checkpoint never causes an import, so the plugins have to be named again.
    plugins = [f"plugins={spelled(config.plugins)}"] if config.plugins else []
    return f"trainer {shlex.join([f'resume={config.output}', *settings, *plugins])}"


def _differences(config: TrainConfig, saved: Checkpoint) -> Changes:
    assert saved.training
    before = flatten(saved.config)
    now = flatten(as_dict(config))
    pairs = {key: [before.get(key), now.get(key)] for key in before | now}
    for kind, digest in plugin_code(config).items():
        pairs[f"{kind}.code"] = [saved.training.code.get(kind, digest), digest]
    return {key: pair for key, pair in pairs.items() if pair[0] != pair[1]}


def _other_settings(changes: Changes, config: TrainConfig, saved: Checkpoint) -> UserError:
    words = _words_that_change(changes, config, saved)
    way = "its own" if words is None else "these"
    return UserError(
        f"{config.output} holds a run with other settings: {_listed(changes)}",
        f"change output=, or go on with {way}: {resume_command(config, *words or ())}",
    )


def _words_that_change(
    changes: Changes, config: TrainConfig, saved: Checkpoint
) -> list[str] | None:
    """What `resume=` needs to make these changes, or None if it cannot."""
    if _affecting(changes, Affects.EXPERIMENT) or config.epochs < saved.epoch:
        return None
    wanted = {key: "auto" if config.is_auto(key) else new for key, (_, new) in changes.items()}
    if config.epochs == saved.epoch:
        if wanted.keys() == {"epochs"}:
            return None
        wanted["epochs"] = longer(saved.epoch)
    return [f"{key}={spelled(value)}" for key, value in wanted.items() if key in _AFFECTS]


def _another_experiment(settings: str, asked: TrainConfig) -> UserError:
    return UserError(
        f"{settings} would make {asked.output} another experiment",
        f"start a new run from its weights with init={shlex.quote(str(asked.output))}",
    )


def _listed(changes: Changes) -> str:
    def described(key: str, before: Any, now: Any) -> str:
        if key.endswith(".code") and key.count(".") == 1:
            return f"the edited code of its {key.removesuffix('.code')}"
        return f"{key}={spelled(now)} (was {spelled(before)})"

    return ", ".join(described(key, *pair) for key, pair in changes.items())


def _affecting(changes: Changes, *kinds: Affects) -> Changes:
    return {key: pair for key, pair in changes.items() if _affects(key) in kinds}


def _affects(key: str) -> Affects:
    # A registered part's options are not declared, and neither is its code.
    return _AFFECTS.get(key, Affects.EXPERIMENT if ".options." in key else Affects.COURSE)
