"""A client's part in FedNova."""


def local_steps(steps: int, momentum: float = 0.0, *, nesterov: bool = False) -> float:
    """The metric "local_steps", for that many steps of SGD whose momentum began the round at zero.

    It is how many gradients the update is worth: with momentum, each goes on counting in later steps.
    """
    if steps < 1:
        raise ValueError(f"expected at least 1 step, got {steps}; to abstain, push with a weight of 0")
    if not 0 <= momentum < 1:
        raise ValueError(f"expected a momentum of at least 0 and below 1, got {momentum}")
    total = velocity = 0.0
    for _ in range(steps):
        velocity = momentum * velocity + 1
        total += momentum * velocity + 1 if nesterov else velocity
    return total
