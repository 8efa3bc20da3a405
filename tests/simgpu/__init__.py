"""Simulated GPUs, on which PyTorch's CUDA path runs on a CPU. See README.md.

A simulated process loads this package as `simgpu`, since it may not be able to import `tests`.
Imports within the package are therefore relative.
"""
