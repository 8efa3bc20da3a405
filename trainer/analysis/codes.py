"""Short binary codes from an auto-encoder, as section 6.1 of the AlexNet paper proposes."""

import math
from typing import NamedTuple

import numpy as np
import torch
import xxhash
from torch import Tensor

from trainer.evaluation.features import Vectors
from trainer.system.files import atomic_write

TRAINING_IMAGES = 20_000
STEPS = 300
BATCH = 256
# The learning rate, as a share of each matrix's standard deviation.
RELATIVE_LR = 1e-2
CHUNK = 4096


class Encoder(NamedTuple):
    mean: np.ndarray
    weight: np.ndarray  # [features, bits]

    def __call__(self, features: np.ndarray) -> np.ndarray:
        """[images, words] of uint64."""
        packed = np.packbits((features - self.mean) @ self.weight > 0, axis=1)
        return np.pad(packed, ((0, 0), (0, -packed.shape[1] % 8))).view(np.uint64)


class Codes(NamedTuple):
    encoder: Encoder
    rows: np.ndarray  # of the readable images
    words: np.ndarray  # [words, images]


def train_encoder(features: np.ndarray, bits: int) -> Encoder:
    """A linear encoder, a sign, and a linear decoder, trained to give the features back."""
    random = torch.Generator().manual_seed(0)
    x = torch.tensor(features)
    mean = x.mean(0)
    x = (x - mean) / (x - mean).std().clamp(min=1e-12)
    # Start from the principal subspace, mixed so that every bit carries as much as the others.
    directions = torch.linalg.eigh(x.T @ x).eigenvectors[:, -max(1, bits // 4) :]
    encoder = directions @ torch.randn(directions.shape[1], bits, generator=random)
    encoder /= (x @ encoder).std(0).clamp(min=1e-12)
    signs = (x @ encoder).sign()
    # The decoder starts as the ridge regression of the features on those bits.
    decoder = torch.linalg.solve(signs.T @ signs + len(x) * 0.1 * torch.eye(bits), signs.T @ x)
    encoder.requires_grad_()
    decoder = decoder.contiguous().requires_grad_()
    groups = [
        {"params": [matrix], "lr": RELATIVE_LR * float(matrix.detach().std())}
        for matrix in (encoder, decoder)
    ]
    optimizer = torch.optim.Adam(groups)
    for _ in range(STEPS):
        batch = x[torch.randint(len(x), (BATCH,), generator=random)]
        optimizer.zero_grad()
        decoded = _binary(batch @ encoder, random) @ decoder
        (decoded - batch).square().mean().backward()
        optimizer.step()
    return Encoder(mean.numpy(), encoder.detach().numpy())


def _binary(values: Tensor, random: torch.Generator) -> Tensor:
    """Signs forward, tanh's gradient backward. Noise teaches near features to share their bits."""
    soft = (values + 0.5 * torch.randn(values.shape, generator=random)).tanh()
    return soft + (soft.sign() - soft).detach()


def cached_codes(features: Vectors, bits: int) -> Codes:
    images = xxhash.xxh3_128_hexdigest(features.keys.tobytes())
    path = features.folder / f"codes-{images}-{bits}.npz"
    if not path.exists():
        rows = features.readable
        stride = math.ceil(len(rows) / TRAINING_IMAGES)
        encoder = train_encoder(features[rows[::stride]], bits)
        chunks = [encoder(features[rows[at : at + CHUNK]]) for at in range(0, len(rows), CHUNK)]
        words = np.ascontiguousarray(np.concatenate(chunks).T)
        with atomic_write(path) as file:
            np.savez(file, mean=encoder.mean, weight=encoder.weight, rows=rows, words=words)
    with np.load(path) as stored:
        return Codes(Encoder(stored["mean"], stored["weight"]), stored["rows"], stored["words"])
