from pathlib import Path

from PIL import Image

from trainer.analysis.filters import first_layer
from trainer.analysis.outputs import check_output, write_picture
from trainer.commands import Result
from trainer.config.commands.filters import FiltersConfig
from trainer.evaluation.classifier import read_one
from trainer.evaluation.provenance import refuse_inside_training_data


def run(config: FiltersConfig) -> Result:
    check_output(Path(config.output), ".png")
    weights = read_one(config.checkpoint, config.model, config.weights)
    refuse_inside_training_data(Path(config.output), [weights.data_record])
    picture, selectivity = first_layer(weights.model, weights.tensors)
    write_picture(Path(config.output), Image.fromarray(picture))
    values = ", ".join(f"{value:.2f}" for value in selectivity)
    by_tower = " of each tower, top first" if len(selectivity) > 1 else ""
    lines = [
        f"wrote {config.output}",
        f"colour selectivity{by_tower}: {values} (grey 0, random 0.67)",
    ]
    return Result({"output": config.output, "colour_selectivity": selectivity}, lines)
