"""Weights on disk: checkpoints, other trainers' files, published weights and exports."""
