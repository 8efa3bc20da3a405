"""FFCV and DALI, for benchmark.py. Run by the Python of an environment that has them.

Prints one JSON line for each pass over the photos.
"""

import argparse
import json
import os
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

import cv2
import numpy as np
from PIL import Image

BATCH, CROP = 50, 224


class Shrunk:
    """FFCV's writer limits the long side, so the short side is set here, with its own filter."""

    def __init__(self, root: Path, short_side: int) -> None:
        self.paths, self.short_side = sorted(root.glob("train/*/*")), short_side

    def __len__(self) -> int:
        return len(self.paths)

    def __getitem__(self, number: int) -> tuple[np.ndarray, int]:
        pixels = np.asarray(Image.open(self.paths[number]).convert("RGB"))
        scale = self.short_side / min(pixels.shape[:2])
        if scale < 1:
            pixels = cv2.resize(pixels, None, fx=scale, fy=scale, interpolation=cv2.INTER_AREA)
        return pixels, 0


def ffcv_write(root: Path, file: Path, mode: str) -> None:
    from ffcv.fields import IntField, RGBImageField
    from ffcv.writer import DatasetWriter

    photos = Shrunk(root, 256)
    fields = {"image": RGBImageField(write_mode=mode, jpeg_quality=90), "label": IntField()}
    writer = DatasetWriter(str(file), fields, num_workers=len(os.sched_getaffinity(0)))
    start = time.perf_counter()
    writer.from_indexed_dataset(photos)
    print(json.dumps({"images_per_second": len(photos) / (time.perf_counter() - start)}))


def ffcv_loader(file: Path) -> Iterable[Any]:
    from ffcv.fields.decoders import IntDecoder, RandomResizedCropRGBImageDecoder
    from ffcv.loader import Loader, OrderOption
    from ffcv.transforms import RandomHorizontalFlip

    image = [RandomResizedCropRGBImageDecoder((CROP, CROP)), RandomHorizontalFlip()]
    pipelines = {"image": image, "label": [IntDecoder()]}
    return Loader(str(file), BATCH, num_workers=1, order=OrderOption.RANDOM, pipelines=pipelines)


class DaliLoader:
    def __init__(self, root: Path) -> None:
        from nvidia.dali import fn, pipeline_def

        files = [str(path) for path in sorted(root.glob("train/*/*"))]

        @pipeline_def(batch_size=BATCH, num_threads=1, device_id=None)
        def crops() -> Any:
            data, labels = fn.readers.file(files=files, random_shuffle=True)
            image = fn.decoders.image_random_crop(
                data, device="cpu", random_area=[0.08, 1], random_aspect_ratio=[3 / 4, 4 / 3]
            )
            image = fn.resize(image, size=[CROP, CROP])
            return fn.flip(image, horizontal=fn.random.coin_flip()), labels

        self.pipeline, self.batches = crops(), len(files) // BATCH
        self.pipeline.build()

    def __iter__(self) -> Any:
        return (self.pipeline.run() for _ in range(self.batches))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["ffcv-write", "ffcv", "dali"])
    parser.add_argument("source", type=Path)
    parser.add_argument("--output", type=Path)
    parser.add_argument("--mode", choices=["jpg", "raw"], default="jpg")
    args = parser.parse_args()
    cv2.setNumThreads(0)
    if args.job == "ffcv-write":
        ffcv_write(args.source, args.output, args.mode)
        return
    loader = ffcv_loader(args.source) if args.job == "ffcv" else DaliLoader(args.source)
    for _ in range(3):
        start = time.perf_counter()
        images = BATCH * sum(1 for _ in loader)
        print(json.dumps({"images_per_second": images / (time.perf_counter() - start)}))


if __name__ == "__main__":
    main()
