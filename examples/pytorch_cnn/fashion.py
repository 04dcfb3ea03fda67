"""Fashion-MNIST, dealt unevenly among sites."""

import gzip
import os
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))
CLASSES = 10


class Examples(NamedTuple):
    images: torch.Tensor
    labels: torch.Tensor


def read(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header_bytes)


def deal(part: str, shares: np.ndarray) -> list[Examples]:
    """Gives site s the fraction shares[c, s] of class c."""
    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 1, 28, 28)
    labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
    owners = np.empty(len(labels), int)
    for label, share in enumerate(shares):
        members = np.flatnonzero(labels == label)
        owners[members] = np.searchsorted(share.cumsum(), np.arange(len(members)) / len(members))
    return [
        Examples(torch.tensor(images[owners == site]) / 255, torch.tensor(labels[owners == site]).long())
        for site in range(shares.shape[1])
    ]


def partition(sites: int, seed: int) -> list[tuple[Examples, Examples]]:
    """Each site's training and test examples, with one mix of labels for both, drawn from Dirichlet(0.5)."""
    shares = np.random.default_rng(seed).dirichlet([0.5] * sites, CLASSES)
    return list(zip(deal("train", shares), deal("t10k", shares), strict=True))
