from trainer.config.commands.summary import SummaryConfig
from trainer.models.build import check_crop, meta_model
from trainer.models.costs import count_parameters, layer_costs
from trainer.models.network import layer_by_layer
from trainer.system.console import show


def run(config: SummaryConfig) -> None:
    crop = config.data.crop or config.model.size
    check_crop(config.model, crop)
    model = layer_by_layer(meta_model(config.model, config.classes, with_aux=False))
    parameters = count_parameters(model)
    with_heads = meta_model(config.model, config.classes, with_aux=config.loss.aux_weight > 0)
    aux_parameters = count_parameters(with_heads) - parameters
    layers, multiply_adds = layer_costs(model, (3, crop, crop))

    width = max(len(layer["name"]) for layer in layers)
    row = f"{{:<{width}}}  {{:<18}} {{:>14}} {{:>12}} {{:>15}}".format
    lines = [row("layer", "type", "output", "parameters", "multiply-adds")]
    for layer in layers:
        counts = (
            f"{count:,}" if count else "" for count in (layer["parameters"], layer["multiply_adds"])
        )
        lines.append(
            row(layer["name"], layer["type"], "x".join(map(str, layer["shape"])), *counts).rstrip()
        )
    lines.append(row("total", "", "", f"{parameters:,}", f"{multiply_adds:,}"))
    if aux_parameters:
        lines.append(f"auxiliary heads add {aux_parameters:,} parameters in training")
    totals = {
        "parameters": parameters,
        "aux_parameters": aux_parameters,
        "multiply_adds": multiply_adds,
    }
    show(totals | {"layers": layers}, lines, config.json)
