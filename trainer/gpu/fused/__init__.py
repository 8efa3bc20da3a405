"""The papers' networks on the Triton kernels. `coverage` can be imported without Triton."""
