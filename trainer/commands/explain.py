import difflib
from pathlib import Path

import torch

from trainer.analysis import predictions
from trainer.analysis.explanations import Explained, explanation_picture
from trainer.analysis.gradcam import choose_layer, grad_cam
from trainer.analysis.outputs import check_output, write_picture
from trainer.commands import Result
from trainer.config.commands.explain import ExplainConfig
from trainer.data.builtin.imagenet import display_name, english_name
from trainer.data.codecs.decode import open_photo, whole
from trainer.data.storage import Location, read
from trainer.data.transforms.colour import ViewInput
from trainer.data.unlabelled import open_images
from trainer.evaluation.class_names import named_by_file
from trainer.evaluation.classifier import cut_views, read_one
from trainer.evaluation.predictor import Prediction, Predictor
from trainer.evaluation.provenance import refuse_inside_training_data
from trainer.models.network import layer_by_layer
from trainer.system.console import say
from trainer.system.errors import UserError
from trainer.system.hardware import choose_runtime, tuned

MOST_PHOTOS = 24
DEFAULT_MAPS = 16


def run(config: ExplainConfig) -> Result:
    check_output(Path(config.output), ".png")
    runtime = choose_runtime(config.device, config.precision)
    weights = read_one(config.checkpoint, config.model, config.weights).at_crop(config.data.crop)
    predictor = Predictor([named_by_file(weights, config.data.names)], runtime)
    refuse_inside_training_data(Path(config.output), predictor.data_records)
    target = None if config.target is None else _class_number(config.target, predictor.classes)
    [classifier] = predictor.members
    crop = classifier.preprocessing.crop
    with tuned(runtime):
        blank = torch.zeros(1, 3, crop, crop, device=runtime.device)
        layer = choose_layer(layer_by_layer(classifier.model), blank, config.layer)
    result = predictor.predict(
        open_images(config.images).names(),
        top=config.top,
        batch_size=config.batch_size,
        workers=config.data.workers,
    )
    if len(result) > MOST_PHOTOS:
        say(f"the picture shows the first {MOST_PHOTOS} of {len(result):,} photos")
    maps = config.maps
    if maps is None:
        maps = DEFAULT_MAPS if config.layer else 0
    with tuned(runtime), runtime.autocast():
        photos = [
            _explained(predictor, prediction, layer, target, maps)
            for prediction in result[:MOST_PHOTOS]
        ]
    write_picture(Path(config.output), explanation_picture(photos, layer))
    say(f"wrote {config.output}, with Grad-CAM at layer={layer}")
    return Result(result, predictions.lines(result))


def _class_number(wanted: str, classes: list[str]) -> int:
    """By the class's own name, or by the English name of a wnid."""
    if wanted in classes:
        return classes.index(wanted)
    names = [english_name(name) for name in classes]
    matches = [number for number, name in enumerate(names) if name.casefold() == wanted.casefold()]
    if len(matches) == 1:
        return matches[0]
    close = [classes[number] for number in matches] or difflib.get_close_matches(wanted, names)
    examples = ", ".join(f"'{name}'" for name in close or names[:3])
    raise UserError(f"target={wanted} does not name one class", f"use a name such as {examples}")


def _explained(
    predictor: Predictor, prediction: Prediction, layer: str, target: int | None, maps: int
) -> Explained:
    [classifier] = predictor.members
    device = predictor.runtime.device
    to_input = ViewInput(classifier.preprocessing, 1, device)
    photo = open_photo(read(Location("file", prediction["path"])), to_input.views.decoding)
    pixels = cut_views([whole(photo)], to_input.views)
    label = predictor.classes.index(prediction["classes"][0]) if target is None else target
    labels = torch.tensor([label], device=device)
    found = grad_cam(classifier.model, layer, to_input(pixels.to(device)), labels)
    name = display_name(predictor.classes[label])
    outputs = found.maps[0].cpu()
    channels = outputs.std((1, 2)).argsort(descending=True)[:maps].tolist()
    return Explained(
        name=Path(prediction["path"]).name,
        caption=f"{float(found.probabilities[0]):.1%} {name}",
        pixels=pixels[0, 0].numpy(),
        heat=found.heat[0].cpu().numpy(),
        maps={channel: outputs[channel].numpy() for channel in channels},
    )
