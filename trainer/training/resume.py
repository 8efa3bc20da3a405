"""Whether a command continues the run in its folder, and with which settings."""

import shlex
from dataclasses import replace
from pathlib import Path
from typing import Any

from trainer.config import GROUPS
from trainer.config.commands.train import TrainConfig
from trainer.config.compose import recomposed
from trainer.config.setting import Affects, Given, as_dict, declared, flatten, from_dict, spelled
from trainer.config.unused import refuse_unused_changes
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.training.defaults import muon_decay, scaled_lr
from trainer.training.state import Progress
from trainer.weights.checkpoint import Checkpoint
from trainer.weights.upgrade import given_in_format_1

# The data is compared by its images, and not by the option that finds them.
_GROUPS = [group for group in GROUPS if group != "data"]
_AFFECTS = {key: setting.affects for key, setting in declared(TrainConfig)}
# With resume= these may change. Any other would make the saved state that of another experiment.
_CHANGEABLE = {
    *("epochs", "clip_norm", "accumulate", "precision", "eval_every", "patience", "balance"),
    *("teacher", "sync_batchnorm", "gradient_exchange"),
    *(f"optimizer.{key}" for key in ("lr", "weight_decay", "muon_lr", "muon_decay")),
    *(
        f"augment.{key}"
        for key in ("min_area", "photometric", "mixup", "cutmix", "erase", "policy")
    ),
    *(f"loss.{key}" for key in ("label_smoothing", "teacher_weight", "temperature")),
    *(key for key in _AFFECTS if key.startswith("schedule.")),
}

Flat = dict[str, Any]


def continued(asked: TrainConfig, saved: Checkpoint, hardware: str) -> tuple[TrainConfig, Flat]:
    """The settings to go on with, and those that `resume=` changes, as [before, after]."""
    folder = Path(asked.output or "")
    stored = stored_settings(saved, asked)
    assert saved.training
    if asked.init and not asked.resume and stored.model.options and "model" not in asked.given.keys:
        # Only the network can tell that model.dropout is short for model.options.dropout.
        named = recomposed(asked, f"model={stored.model.name}")
        asked = replace(asked, model=named.model, given=named.given)
    config = with_saved_values(asked, stored)
    before, now = flatten(saved.config), flatten(as_dict(config))
    changed = [key for key in now if key in before and before[key] != now[key]]

    def listed(keys: list[str]) -> str:
        return ", ".join(f"{key}={now[key]} (was {before[key]})" for key in keys)

    has_moved = hardware != saved.training.hardware
    # Other hardware may need the batch cut up differently.
    free = {"accumulate"} if has_moved else set()
    decisive = [key for key in changed if _affects(key) is Affects.RESULT and key not in free]
    if asked.resume:
        refused = listed([key for key in decisive if key not in _CHANGEABLE])
        if _chooses_another("recipe", asked, stored):
            refused = f"recipe={asked.given.choices['recipe']}"
        if refused:
            raise UserError(
                f"{refused} would make {folder} another experiment; "
                f"start a new run from its weights with init={shlex.quote(str(folder))}"
            )
        refuse_unused_changes([key for key in decisive if key in asked.given.keys], now)
    elif decisive:
        words = _words_that_change({key: now[key] for key in decisive}, config, saved)
        raise UserError(
            f"{folder} holds a run with other settings: {listed(decisive)}; change output=, or "
            f"go on with {'these' if words else 'its own'}: {resume_command(asked, *words)}"
        )
    config.check()
    if has_moved:
        say(f"moving from {saved.training.hardware} to {hardware}; the result may not be bit-equal")
    typed = {*asked.given.keys, *stored.given.keys}
    computation = [key for key in changed if _affects(key) is Affects.COMPUTATION and key in typed]
    if told := decisive + computation + [key for key in changed if key in free]:
        say(f"continuing with {listed(told)}")
    return config, {key: [before[key], now[key]] for key in decisive}


def _chooses_another(group: str, asked: TrainConfig, stored: TrainConfig) -> bool:
    is_typed = group in _GROUPS and group in asked.given.keys
    return is_typed and asked.given.choices.get(group) != stored.given.choices.get(group)


def _words_that_change(wanted: Flat, config: TrainConfig, saved: Checkpoint) -> list[str]:
    """What `resume=` needs to go on under the `wanted` settings. Empty if it cannot."""
    if not wanted.keys() <= _CHANGEABLE or config.epochs < saved.epoch:
        return []
    if config.epochs == saved.epoch:
        others = {key: value for key, value in wanted.items() if key != "epochs"}
        wanted = others and others | {"epochs": 2 * saved.epoch}
    return [f"{key}={spelled(value)}" for key, value in wanted.items()]


def stored_settings(saved: Checkpoint, asked: TrainConfig) -> TrainConfig:
    if not saved.training:
        raise UserError(f"{asked.output}/last.pt holds weights only; start from it with init=")
    stored: TrainConfig = from_dict(TrainConfig, saved.config)
    if given := saved.training.given:
        stored.given = Given(tuple(given["keys"]), given["choices"])
    else:
        stored.given = given_in_format_1(stored, asked.given)
        if asked.resume:  # its options are not on record, so one that is typed counts as new
            for group in {*asked.given.keys} - {"model"}:
                stored.given.choices.pop(group, None)
    return stored


def with_saved_values(asked: TrainConfig, stored: TrainConfig) -> TrainConfig:
    """`asked`, with the run's own value wherever the command does not choose one.

    Defaults and recipes may have changed since the run began, and it keeps those that it began
    with. Without resume=, a setting that only the first command chose is not filled in: leaving it
    out makes another command.
    """
    same_groups = all(
        asked.given.choices.get(group) == stored.given.choices.get(group)
        for group in _GROUPS
        if group in asked.given.keys or group in stored.given.keys
    )

    def keeps(key: str) -> bool:
        group = key.partition(".")[0]
        if key in asked.given.keys or key in ("output", "resume", "json", "plugins"):
            return False
        if asked.resume:
            was_chosen = _affects(key) is not Affects.COMPUTATION or key in stored.given.keys
            return was_chosen and not _chooses_another(group, asked, stored)
        is_the_experiment = _affects(key) is Affects.RESULT or group == "recipe"
        return is_the_experiment and same_groups and key not in stored.given.keys

    def merged(ours: Flat, theirs: Flat, prefix: str = "") -> Flat:
        values = {}
        for name, value in (theirs | ours).items():
            if isinstance(value, dict):
                values[name] = merged(ours.get(name, {}), theirs.get(name, {}), f"{prefix}{name}.")
            else:
                values[name] = theirs[name] if name in theirs and keeps(prefix + name) else value
        return values

    config: TrainConfig = from_dict(TrainConfig, merged(as_dict(asked), as_dict(stored)))
    # What a new run would work out for itself.
    has_same_batch = config.recipe == stored.recipe and "batch_size" not in stored.given.keys
    automatic_batch = stored.batch_size if has_same_batch else config.recipe.batch_size
    config.batch_size = config.batch_size or automatic_batch
    config.data.crop = config.data.crop or (stored.data.crop if config.init else config.model.size)
    has_another_recipe = config.recipe != stored.recipe and "optimizer.lr" not in asked.given.keys
    if config.optimizer.lr is None or has_another_recipe:
        config.optimizer.lr = scaled_lr(config)
    if config.optimizer.muon_decay is None:
        config.optimizer.muon_decay = stored.optimizer.muon_decay
    keys = tuple(dict.fromkeys([*stored.given.keys, *asked.given.keys]))
    typed_choices = {
        group: asked.given.choices[group] for group in _GROUPS if group in asked.given.keys
    }
    config.given = Given(keys, stored.given.choices | typed_choices)
    return config


def with_decay_for_length(
    config: TrainConfig, changed: Flat, images: int
) -> tuple[TrainConfig, Flat]:
    """Unless the user chose Muon's decay, it follows the length of an extended run."""
    optimizer = config.optimizer
    is_automatic = optimizer.name == "muon" and "optimizer.muon_decay" not in config.given.keys
    if not (is_automatic and "epochs" in changed) or config.epochs < changed["epochs"][0]:
        return config, changed
    decay = muon_decay(config, images)
    if decay != optimizer.muon_decay:
        changed = changed | {"optimizer.muon_decay": [optimizer.muon_decay, decay]}
    return replace(config, optimizer=replace(optimizer, muon_decay=decay)), changed


def with_changes(saved: Checkpoint, config: TrainConfig, changed: Flat) -> Checkpoint:
    """The checkpoint of a run that goes on under other settings."""
    assert saved.training
    progress = Progress.from_dict(saved.training.progress)
    # A run has to end with a validation.
    can_end_here = not progress.epoch.steps and progress.history[-1:] == progress.validated()[-1:]
    fewest = len(progress.history) if can_end_here else len(progress.history) + 1
    if config.epochs < fewest:
        raise UserError(f"the run is at step {progress.step:,}; use epochs={fewest} or more")
    if config.epochs == len(progress.history) and changed.keys() != {"epochs"}:
        # Otherwise the scores would pass for those of settings under which nothing was trained.
        words = _words_that_change({key: new for key, (_, new) in changed.items()}, config, saved)
        raise UserError(
            f"the run has done its {config.epochs} epochs, so a change needs more of them: "
            f"{resume_command(config, *words)}"
        )
    if "epochs" in changed and len(progress.history) >= changed["epochs"][0]:
        progress.schedule_start = progress.step
    progress.changes.append({"step": saved.step, "epoch": saved.epoch, "changed": changed})
    training = replace(saved.training, progress=progress.as_dict(), given=given_record(config))
    return replace(saved, config=saved_settings(config), training=training)


def saved_settings(config: TrainConfig) -> dict[str, Any]:
    return as_dict(replace(config, resume=None))


def given_record(config: TrainConfig) -> dict[str, Any]:
    return {"keys": list(config.given.keys), "choices": dict(config.given.choices)}


def resume_command(config: TrainConfig, *settings: str) -> str:
    words = [f"resume={config.output}", *settings, *_plugin_words(config)]
    return f"trainer {shlex.join(words)}"


def _plugin_words(config: TrainConfig) -> list[str]:
    """A checkpoint never causes an import, so they have to be named again."""
    return [f"plugins={spelled(config.plugins)}"] if config.plugins else []


def _affects(key: str) -> Affects:
    return _AFFECTS.get(key, Affects.RESULT)  # a registered part's options are not declared
