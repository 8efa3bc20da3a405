"""The PyTorch baselines that benchmark.py times. Prints one JSON line per epoch.

stock: torchvision's model, fp32, NCHW, ImageFolder, Pillow transforms, DataLoader and plain SGD,
       with the auxiliary losses added.
tuned: the same with channels_last, autocast and fused SGD, and torch.compile on a GPU.
best:  tuned, with the whole step in one CUDA graph. It needs a GPU.
"""

import argparse
import json
import os
import statistics
import time
from collections.abc import Callable
from functools import cache, partial
from itertools import pairwise
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch.utils.data import DataLoader
from torchvision import datasets, models, transforms

NETWORKS: dict[str, tuple[Callable[..., torch.nn.Module], dict[str, Any], int, int]] = {
    "alexnet": (models.alexnet, {}, 224, 256),
    "googlenet": (models.googlenet, {"init_weights": True}, 224, 256),
    "inceptionv3": (models.inception_v3, {"init_weights": True}, 299, 342),
}
DEVICE = torch.device("cuda" if torch.cuda.is_available() else "cpu")
TO_FLOAT = transforms.Compose(
    [transforms.ToTensor(), transforms.Normalize([0.485, 0.456, 0.406], [0.229, 0.224, 0.225])]
)


def stack_crops(crops: list[Any]) -> torch.Tensor:
    return torch.stack([TO_FLOAT(crop) for crop in crops])


def make_loader(args: argparse.Namespace, split: str) -> DataLoader[Any]:
    _, _, crop, resize = NETWORKS[args.model]
    if split == "train":
        steps = [transforms.RandomResizedCrop(crop), transforms.RandomHorizontalFlip(), TO_FLOAT]
    elif args.crops == 1:
        steps = [transforms.Resize(resize), transforms.CenterCrop(crop), TO_FLOAT]
    else:
        square = [transforms.Resize(resize), transforms.CenterCrop(resize)]
        steps = [*square, transforms.TenCrop(crop), stack_crops]
    return DataLoader(
        datasets.ImageFolder(args.root / split, transforms.Compose(steps)),
        batch_size=args.batch_size,
        shuffle=split == "train",
        drop_last=split == "train",
        num_workers=args.workers,
        pin_memory=DEVICE.type == "cuda",
        # A fork makes the next step fault in every page again, which only a long epoch would hide.
        persistent_workers=args.workers > 0,
    )


def finish() -> float:
    if DEVICE.type == "cuda":
        torch.cuda.synchronize()
    return time.perf_counter()


class Baseline:
    def __init__(self, args: argparse.Namespace) -> None:
        build, options, _, _ = NETWORKS[args.model]
        tuned = args.side != "stock"
        self.step = self.replay if args.side == "best" else self.update
        self.graph: torch.cuda.CUDAGraph | None = None
        self.layout = torch.channels_last if tuned else torch.contiguous_format
        self.bf16 = tuned and args.precision == "bf16"
        classes = sum(path.is_dir() for path in (args.root / "train").iterdir())
        self.model: Any = build(num_classes=classes, **options).to(DEVICE)
        self.model.to(memory_format=self.layout)
        self.optimizer = torch.optim.SGD(
            self.model.parameters(),
            lr=args.lr,
            momentum=0.9,
            weight_decay=1e-4,
            fused=tuned or None,
        )
        torch.backends.cudnn.benchmark = True
        if tuned and DEVICE.type == "cuda":
            self.model = torch.compile(self.model)

    def forward(self, images: torch.Tensor) -> Any:
        with torch.autocast(DEVICE.type, torch.bfloat16, enabled=self.bf16):
            return self.model(images.to(DEVICE, non_blocking=True, memory_format=self.layout))

    def update(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        labels = labels.to(DEVICE, non_blocking=True)
        output = self.forward(images)
        main, *aux = output if isinstance(output, tuple) else (output,)
        loss = F.cross_entropy(main.float(), labels)
        for logits in aux:
            loss = loss + 0.3 * F.cross_entropy(logits.float(), labels)
        loss.backward()
        self.optimizer.step()
        self.optimizer.zero_grad()

    def replay(self, images: torch.Tensor, labels: torch.Tensor) -> None:
        if self.graph is None:
            self.inputs = images.to(DEVICE, memory_format=self.layout), labels.to(DEVICE)
            stream = torch.cuda.Stream()
            stream.wait_stream(torch.cuda.current_stream())
            with torch.cuda.stream(stream):
                for _ in range(3):
                    self.update(*self.inputs)
            torch.cuda.current_stream().wait_stream(stream)
            self.graph = torch.cuda.CUDAGraph()
            # The DataLoader's thread goes on pinning batches during the capture.
            with torch.cuda.graph(self.graph, stream=stream, capture_error_mode="thread_local"):
                self.update(*self.inputs)
        for captured, tensor in zip(self.inputs, (images, labels), strict=True):
            if captured is not tensor:
                captured.copy_(tensor, non_blocking=True)
        self.graph.replay()

    def time_step(self, batch: int, crop: int, seconds: float = 3) -> dict[str, float]:
        """Forward, backward and SGD on a batch that is already on the device."""
        images = torch.randn(batch, 3, crop, crop).to(DEVICE, memory_format=self.layout)
        labels = torch.zeros(batch, dtype=torch.int64, device=DEVICE)
        for _ in range(2):
            self.step(images, labels)
        if self.graph:
            images, labels = self.inputs
        start, steps = finish(), 0
        while time.perf_counter() - start < seconds:
            self.step(images, labels)
            steps += 1
        rate = steps * batch / (finish() - start)
        reserved = torch.cuda.max_memory_reserved() if DEVICE.type == "cuda" else 0
        return {"images_per_second": rate, "device_bytes": reserved}

    def train(self, loader: DataLoader[Any]) -> dict[str, float]:
        self.model.train()
        seen, ticks = 0, []
        for images, labels in loader:
            # The clock starts at the first batch, so starting workers costs the baseline nothing.
            ticks.append(time.perf_counter())
            self.step(images, labels)
            seen += len(labels)
        ticks.append(finish())
        steps = [after - before for before, after in pairwise(ticks)]
        return {
            "images_per_second": seen / (ticks[-1] - ticks[0]),
            "steps": len(steps),
            "median_step_seconds": statistics.median(steps),
        }

    @torch.no_grad()
    def score(self, loader: DataLoader[Any]) -> dict[str, float]:
        self.model.eval()
        seen, right, start = 0, 0, time.perf_counter()
        for images, labels in loader:
            logits = self.forward(images.flatten(0, -4)).float()
            mean = logits.softmax(1).view(len(labels), -1, logits.shape[1]).mean(1)
            right += int((mean.argmax(1).cpu() == labels).sum())
            seen += len(labels)
        return {"top1": 100 * right / seen, "val_images_per_second": seen / (finish() - start)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["train", "train-and-score", "step", "score", "load"])
    parser.add_argument("root", type=Path)
    parser.add_argument("--side", choices=["stock", "tuned", "best"], default="stock")
    parser.add_argument("--model", choices=NETWORKS, default="alexnet")
    parser.add_argument("--precision", choices=["fp32", "bf16"], default="fp32")
    parser.add_argument("--split", choices=["train", "val"], default="train", help="for load")
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--crops", type=int, choices=[1, 10], default=1)
    parser.add_argument("--epochs", type=int, default=2)
    parser.add_argument("--lr", type=float, default=0.01)
    parser.add_argument("--workers", type=int, default=len(os.sched_getaffinity(0)))
    args = parser.parse_args()
    torch.manual_seed(0)

    if args.job == "load":
        loader = make_loader(args, args.split)
        for _ in range(args.epochs):
            start = time.perf_counter()
            seen = sum(len(labels) for _, labels in loader)
            print(json.dumps({"images_per_second": seen / (time.perf_counter() - start)}))
        return
    baseline = Baseline(args)
    if args.job == "step":
        print(json.dumps(baseline.time_step(args.batch_size, NETWORKS[args.model][2])))
        return
    loader_of = cache(partial(make_loader, args))
    for epoch in range(1, args.epochs + 1):
        result: dict[str, float] = {"epoch": epoch}
        if "train" in args.job:
            result |= baseline.train(loader_of("train"))
        if "score" in args.job:
            result |= baseline.score(loader_of("val"))
        print(json.dumps(result), flush=True)


if __name__ == "__main__":
    main()
