"""Trains, stops, resumes and exports a small member of each family of torchvision and timm.

python scripts/families.py [--onnx] [NAME ...]
"""

import argparse
import io
import sys
import tempfile
import time
from contextlib import redirect_stderr
from pathlib import Path

import torch

sys.path.insert(0, str(Path(__file__).parent.parent))

import trainer
from tests.photos import write_classes
from tests.runs import assert_same_run, stopped_at_pause
from trainer.commands import export
from trainer.config.compose import compose

# The crop that each is tried at. BatchNorm over two images and a 1x1 grid makes some diverge at 32.
TORCHVISION = {
    "alexnet": 64,
    "convnext_tiny": 32,
    "densenet121": 32,
    "efficientnet_b0": 64,
    "efficientnet_v2_s": 64,
    "googlenet": 32,
    "inception_v3": 299,
    "maxvit_t": 224,
    "mnasnet0_5": 64,
    "mobilenet_v2": 64,
    "mobilenet_v3_small": 32,
    "regnet_y_400mf": 32,
    "resnet18": 32,
    "resnext50_32x4d": 32,
    "shufflenet_v2_x0_5": 32,
    "squeezenet1_1": 32,
    "swin_t": 32,
    "swin_v2_t": 32,
    "vgg11": 32,
    "vit_b_32": 64,
    "wide_resnet50_2": 32,
}
TIMM = {
    "convnext_atto": 32,
    "deit_tiny_distilled_patch16_224": 32,
    "edgenext_xx_small": 64,
    "efficientformerv2_s0": 64,
    "levit_128s": 64,
    "mixer_s32_224": 64,
    "mobilenetv4_conv_small": 64,
    "mobilevit_xxs": 64,
    "naflexvit_base_patch16_gap": 32,
    "nf_regnet_b0": 32,
    "poolformer_s12": 32,
    "repvit_m0_9": 64,
    "resnet10t": 32,
    "swin_tiny_patch4_window7_224": 64,
    "vit_tiny_patch16_224": 32,
    "xcit_nano_12_p16_224": 32,
}


def try_network(words: list[str], photos: Path, folder: Path, onnx: bool) -> None:
    whole, stopped = folder / "whole", folder / "stopped"
    words = [*words, "batch_size=2", "epochs=1", "data.workers=0", "device=cpu", "precision=fp32"]
    words += ["optimizer.lr=1e-4", f"data.root={photos}"]
    trainer.train(*words, output=whole)
    with stopped_at_pause(1):
        trainer.train(*words, output=stopped)
    trainer.train(*words, output=stopped)
    assert_same_run(whole, stopped)
    for name in ["a.safetensors", "a.onnx"] if onnx else ["a.safetensors"]:
        export.run(compose("export", [f"checkpoint={whole}", f"output={folder / name}"])[0])
    run, exported = trainer.load(whole), trainer.load(folder / "a.safetensors")
    assert run.predict(photos / "val") == exported.predict(photos / "val")
    assert len(exported.features(photos / "val")) == 2


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("names", nargs="*", help="only these networks")
    parser.add_argument("--onnx", action="store_true", help="export to ONNX as well")
    arguments = parser.parse_args()
    torch.set_num_threads(1)
    failures = 0
    with tempfile.TemporaryDirectory() as photos:
        write_classes(Path(photos, "train"), ["a", "b"], 2)
        write_classes(Path(photos, "val"), ["a", "b"], 1, seed=1)
        for library, crops in (("torchvision", TORCHVISION), ("timm", TIMM)):
            for arch, crop in crops.items():
                if arguments.names and arch not in arguments.names:
                    continue
                words = [f"model={library}", f"model.arch={arch}", f"data.crop={crop}"]
                started, verdict = time.process_time(), "ok"
                try:
                    with tempfile.TemporaryDirectory() as folder, redirect_stderr(io.StringIO()):
                        try_network(words, Path(photos), Path(folder), arguments.onnx)
                except Exception as error:
                    failures += 1
                    verdict = f"FAILED: {error!r}"
                seconds = time.process_time() - started
                print(f"{library:<12} {arch:<32} {seconds:5.1f} s  {verdict}", flush=True)
    sys.exit(failures > 0)


if __name__ == "__main__":
    main()
