"""Whether a command continues the run in its folder, or is another experiment."""

from pathlib import Path

from trainer.config.commands.train import TrainConfig
from trainer.config.setting import as_dict, flatten
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.weights.checkpoint import Checkpoint

# The data is compared by its fingerprint, and the recipe by the rate that it gives.
_NO_EFFECT = {
    "output",
    "json",
    "save_minutes",
    "data.name",
    "data.root",
    "data.names",
    "data.workers",
    "data.scan",
    "data.max_unreadable",
    "recipe.lr",
    "recipe.batch_size",
}
# These say where and how the same training is computed. A run may move, and is told so.
_PLACEMENT = {"device", "devices", "parallel", "compile", "deterministic", "model.conv"}


def check_same_run(
    folder: Path, saved: Checkpoint, config: TrainConfig, fingerprint: str, hardware: str
) -> None:
    if "progress" not in saved:
        raise UserError(f"{folder}/last.pt holds weights only; start from it with init=")
    before, now = flatten(saved["config"]), flatten(as_dict(config))
    changed = {key for key in now if before.get(key) != now[key]} - _NO_EFFECT
    moved = hardware != saved["hardware"]
    # Other hardware may need the batch cut up differently.
    allowed = _PLACEMENT | ({"accumulate"} if moved else set())

    def listed(keys: set[str]) -> str:
        return ", ".join(f"{key}={now[key]} (was {before.get(key)})" for key in now if key in keys)

    if refused := changed - allowed:
        raise UserError(
            f"{folder} holds a run with other settings: {listed(refused)}; "
            "restore them to resume, or change output="
        )
    if fingerprint != saved["fingerprint"]:
        raise UserError(
            f"the data has changed since the run in {folder} began; "
            "restore it to resume, or change output="
        )
    if moved:
        say(f"moving from {saved['hardware']} to {hardware}; the result may not be bit-equal")
    if changed:
        say(f"continuing with {listed(changed)}")
