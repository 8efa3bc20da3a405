"""Triton kernels for the edits of a batch, and for all that lies between two convolutions.

A kernel sees a channels_last activation as a matrix of M pixels by C channels, whose rows may be
slices of wider ones. Widths (`C8`) and row strides (`ld...`) arrive divided by 8, so that the
compiler can prove 16-byte accesses. Shapes are run-time arguments, so a few dozen compiled kernels
serve every network and crop. A program works on a tile of BM rows by BC channels. Sums are made in
a fixed order, without atomics. Offsets have 32 bits.
"""
