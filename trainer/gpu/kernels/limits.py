"""What the kernels can take. These are known without importing Triton."""

# Eight 16-bit channels make one 16-byte access.
WIDTH_MULTIPLE = 8
# Offsets into a tensor are signed 32-bit integers.
MAX_VALUES = 2**31
