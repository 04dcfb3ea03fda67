"""DiLoCo: the outer step beside PyTorch's."""

import numpy as np
import pytest
import torch

pytestmark = pytest.mark.ml


@pytest.mark.parametrize("options", [{}, {"server_lr": 0.4, "beta1": 0.5}], ids=["defaults", "tuned"])
def test_nesterov_is_pytorchs(daemon, options):
    random = np.random.default_rng(0)
    model = {"double": random.normal(size=1003), "single": random.normal(size=1003).astype(np.float32)}
    server = daemon(model, optimizer="nesterov", clients_per_round=2, **options)
    expected = {name: torch.tensor(x) for name, x in model.items()}
    outer = torch.optim.SGD(
        expected.values(), lr=options.get("server_lr", 0.7), momentum=options.get("beta1", 0.9), nesterov=True
    )
    for number in range(1, 9):
        a, b = ({n: random.normal(0, 0.1, x.shape).astype(x.dtype) for n, x in model.items()} for _ in "ab")
        server.client.push("a", a, 1, delta=True, round=number)
        server.client.push("b", b, 3, delta=True, round=number)
        for name, x in expected.items():
            x.grad = -torch.tensor(a[name] + 3 * b[name]) / 4
        outer.step()
        published = server.client.pull(number)
        np.testing.assert_allclose(published["double"], expected["double"], rtol=0, atol=1e-13)
        np.testing.assert_allclose(published["single"], expected["single"], rtol=0, atol=2e-6)
