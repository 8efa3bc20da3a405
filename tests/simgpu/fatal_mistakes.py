"""Mistakes that can leave a device unusable, so each is made in a process of its own."""

import sys

import torch
import triton
import triton.language as tl


def read_back_in_a_capture(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x.sum().item()


def select_by_a_mask_in_a_capture(x):
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        x[x > 0]


def leave_a_stream_unjoined(x):
    side = torch.cuda.Stream()
    with torch.cuda.graph(torch.cuda.CUDAGraph()):
        side.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(side):
            x += 1


@triton.jit
def fill(x, SIZE: tl.constexpr):
    tl.store(x + tl.arange(0, SIZE), 1.0)


def store_past_the_end(x):
    fill[1,](x, 2 * len(x))
    x.cpu()


if __name__ == "__main__":
    globals()[sys.argv[1]](torch.ones(8, device="cuda"))
