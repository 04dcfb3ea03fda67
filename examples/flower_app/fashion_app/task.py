"""The network and the data."""

import functools
import gzip
import os
from pathlib import Path

import numpy as np
import torch
from torch import nn

FOLDER = Path(os.environ.get("FASHION_MNIST_DIR", "/usr/share/datasets/fashion-mnist"))


def make_net() -> nn.Module:
    return nn.Sequential(nn.Linear(784, 64), nn.Tanh(), nn.Linear(64, 10))


@functools.cache
def read(name: str, header_bytes: int) -> np.ndarray:
    return np.frombuffer(gzip.decompress((FOLDER / name).read_bytes()), np.uint8, offset=header_bytes)


def load_data(part: str, partition: int, partitions: int) -> tuple[torch.Tensor, torch.Tensor]:
    """One partition of "train" or "t10k". Later partitions are larger."""
    images = read(f"{part}-images-idx3-ubyte.gz", 16).reshape(-1, 784)
    labels = read(f"{part}-labels-idx1-ubyte.gz", 8)
    own = slice(*(len(labels) * edge**2 // partitions**2 for edge in (partition, partition + 1)))
    return torch.tensor(images[own]) / 255, torch.tensor(labels[own]).long()
