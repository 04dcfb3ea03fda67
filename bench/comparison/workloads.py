"""The six workloads, as shapes."""

import math
from dataclasses import dataclass, replace

Shapes = dict[str, tuple[int, ...]]

SPARSITY = 100  # workload D sends one value in this many


@dataclass(frozen=True)
class Workload:
    clients: int
    shapes: Shapes
    dtype: str = "float32"

    @property
    def values(self) -> int:
        return sum(map(math.prod, self.shapes.values()))

    def flattened(self) -> "Workload":
        """The same bytes in one tensor."""
        return replace(self, shapes={"values": (self.values,)})

    def shrunk(self, clients: int, divisor: int) -> "Workload":
        shapes = {name: (math.ceil(first / divisor), *rest) for name, (first, *rest) in self.shapes.items()}
        return replace(self, clients=clients, shapes=shapes)


def _affine(name: str, weight: tuple[int, ...], outputs: int) -> Shapes:
    return {f"{name}.weight": weight, f"{name}.bias": (outputs,)}


def _convolution(name: str, norm: str, outputs: int, inputs: int, side: int) -> Shapes:
    return {f"{name}.weight": (outputs, inputs, side, side)} | _affine(norm, (outputs,), outputs)


def resnet50() -> Shapes:
    """Its parameters, without the running statistics."""
    shapes = _convolution("conv1", "bn1", 64, 3, 7)
    inputs = 64
    for layer, (blocks, width) in enumerate([(3, 64), (4, 128), (6, 256), (3, 512)], start=1):
        for block in range(blocks):
            at = f"layer{layer}.{block}"
            shapes |= _convolution(f"{at}.conv1", f"{at}.bn1", width, inputs, 1)
            shapes |= _convolution(f"{at}.conv2", f"{at}.bn2", width, width, 3)
            shapes |= _convolution(f"{at}.conv3", f"{at}.bn3", 4 * width, width, 1)
            if block == 0:
                shapes |= _convolution(f"{at}.downsample.0", f"{at}.downsample.1", 4 * width, inputs, 1)
            inputs = 4 * width
    return shapes | _affine("fc", (1000, inputs), 1000)


def gpt2() -> Shapes:
    """The smallest one, whose head is tied to its embedding."""
    width = 768
    shapes: Shapes = {"wte.weight": (50257, width), "wpe.weight": (1024, width)}
    for block in range(12):
        shapes |= _affine(f"h.{block}.ln_1", (width,), width)
        shapes |= _affine(f"h.{block}.attn.c_attn", (width, 3 * width), 3 * width)
        shapes |= _affine(f"h.{block}.attn.c_proj", (width, width), width)
        shapes |= _affine(f"h.{block}.ln_2", (width,), width)
        shapes |= _affine(f"h.{block}.mlp.c_fc", (width, 4 * width), 4 * width)
        shapes |= _affine(f"h.{block}.mlp.c_proj", (4 * width, width), width)
    return shapes | _affine("ln_f", (width,), width)


def workload(letter: str, quick: bool = False) -> Workload:
    """A, B, C, E or F. D is A, sent sparsely."""
    full, few_clients, divisor = {
        "A": (Workload(16, resnet50()), 3, 16),
        "B": (Workload(4, gpt2(), "bfloat16"), 2, 64),
        "C": (Workload(10_000, {"values": (1024,)}), 300, 1),
        "E": (Workload(16, {f"layer{i:04}.weight": (1024,) for i in range(5000)}), 2, 16),
        "F": (Workload(48, {f"layer{i:02}.weight": (125_000,) for i in range(50)}), 3, 64),
    }[letter]
    return full.shrunk(few_clients, divisor) if quick else full
