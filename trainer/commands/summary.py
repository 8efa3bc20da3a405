from trainer.commands import Result
from trainer.config.commands.summary import SummaryConfig
from trainer.models.build import check_crop, meta_model
from trainer.models.costs import Layer, count_parameters, layer_costs
from trainer.models.network import layer_by_layer
from trainer.training.finetune import with_source
from trainer.training.plan import with_sizes


def run(config: SummaryConfig) -> Result:
    config = with_sizes(*with_source(config))
    crop = config.crop
    check_crop(config.model, crop)
    model = layer_by_layer(meta_model(config.model, config.classes, with_aux=False))
    parameters = count_parameters(model)
    with_heads = meta_model(config.model, config.classes, with_aux=config.loss.aux_weight > 0)
    aux_parameters = count_parameters(with_heads) - parameters
    layers, multiply_adds = layer_costs(model, (3, crop, crop))
    lines = _table(layers, parameters, multiply_adds)
    if aux_parameters:
        lines.append(f"auxiliary heads add {aux_parameters:,} parameters in training")
    result = {
        "parameters": parameters,
        "aux_parameters": aux_parameters,
        "multiply_adds": multiply_adds,
        "layers": layers,
    }
    return Result(result, lines)


def _table(layers: list[Layer], parameters: int, multiply_adds: int) -> list[str]:
    rows = [("layer", "type", "output", "parameters", "multiply-adds")]
    for layer in layers:
        shape = "x".join(map(str, layer["shape"]))
        counts = _count(layer["parameters"]), _count(layer["multiply_adds"])
        rows.append((layer["name"], layer["type"], shape, *counts))
    rows.append(("total", "", "", _count(parameters), _count(multiply_adds)))
    width = max(len(row[0]) for row in rows)
    return [
        f"{name:<{width}}  {kind:<18} {shape:>14} {weights:>12} {cost:>15}".rstrip()
        for name, kind, shape, weights, cost in rows
    ]


def _count(number: int) -> str:
    return f"{number:,}" if number else ""
