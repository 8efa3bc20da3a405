"""What only a CUDA card does: fused layers, decoding, the graph, and the check of each."""
