"""Where a training step's time goes, by kind of kernel. It takes the settings of `trainer`."""

import re
import sys
from collections import Counter
from dataclasses import replace

import torch

from trainer.config.compose import compose
from trainer.data.loading.feed import training_batches
from trainer.parallel.mesh import Mesh
from trainer.system.processes import owning_process
from trainer.training.rank import ready_to_train
from trainer.training.setup import new_run

STEPS, SLOWEST = 3, 8
# The first pattern that a kernel's name matches gives its kind.
KINDS = {
    "our sums": r"^(finish_)?(gradient_)?moments$|^column_sums$",
    "our activations": r"^(activate|gradient|fold)$",
    "LRN": r"response_norm|Normalize",
    "pooling": r"pool",
    "BatchNorm": r"batch_?norm|bn_|_bn",
    "layout changes": r"nchwToNhwc|nhwcToNchw|AddPadding|nhwcSlice|convertTensor",
    "convolution, backward": r"wgrad|dgrad|convolution_backward",
    "convolution, forward": r"fprop|convol",
    "matrix products": r"gemm|nvjet|cutlass|splitK|mm_?$",
    "optimizer": r"multi_tensor|_foreach|_fused",
    "copies": r"[Cc]at|copy|Memcpy|Memset",
}


def main() -> None:
    (config,) = compose("train", sys.argv[1:])
    prepared, _ = new_run(replace(config, devices=1))
    with owning_process(), ready_to_train(prepared, Mesh()) as (stepper, source):
        learner = stepper.learner
        batch = next(
            training_batches(
                source, prepared.splits.train, prepared.sampler, prepared.sampler.steps - 1
            )
        )
        inputs = learner.inputs(batch, 0)
        stepper(inputs, 0, 0)
        with torch.profiler.profile() as trace:
            for step in range(STEPS):
                stepper(inputs, step, 0)
            learner.runtime.synchronize()
        execution = stepper.execution.describe()
    on_card = source.device.type == "cuda"
    kernels: Counter[str] = Counter()
    for event in trace.key_averages():
        if (event.device_type == torch.autograd.DeviceType.CUDA) == on_card:
            own = event.self_device_time_total if on_card else event.self_cpu_time_total
            kernels[event.key] += own / 1000 / STEPS
    kinds: Counter[str] = Counter()
    for name, milliseconds in kernels.items():
        kind = next((kind for kind, pattern in KINDS.items() if re.search(pattern, name)), "other")
        kinds[kind] += milliseconds
    print(
        f"\nprofile of {config.model.name}, {execution}: {kinds.total():.1f} ms of kernels a step"
    )
    for name, milliseconds in [*kinds.most_common(), ("", 0), *kernels.most_common(SLOWEST)]:
        print(f"  {milliseconds:9.2f} ms  {name[:100]}" if name else "  the slowest kernels:")


if __name__ == "__main__":
    main()
