"""The helpers for SCAFFOLD and FedNova, under PyTorch."""

import fedagg
import pytest

pytestmark = pytest.mark.ml


@pytest.mark.parametrize("nesterov", [False, True])
def test_local_steps_is_how_far_a_unit_gradient_carries_sgd(nesterov):
    import torch

    w = torch.zeros(1, dtype=torch.float64, requires_grad=True)
    optimizer = torch.optim.SGD([w], lr=1, momentum=0.9, nesterov=nesterov)
    for _ in range(13):
        w.grad = torch.ones_like(w)
        optimizer.step()
    assert fedagg.local_steps(13, 0.9, nesterov=nesterov) == pytest.approx(-w.item())


@pytest.mark.parametrize(("compression", "tolerance"), [(None, 1e-4), ("int8", 1e-3), ("f16", 5e-3)])
def test_scaffold_finds_the_least_squares_fit_of_all_the_data(daemon, compression, tolerance):
    import torch

    torch.manual_seed(0)
    net = torch.nn.Linear(2, 1)
    net.tied, net.unused = net.weight, torch.nn.Parameter(torch.ones(()))
    data = {}
    for name, spread, slope in (("a", 0.7, 3), ("b", 1.5, -1)):
        inputs = spread * torch.randn(40, 2)
        data[name] = inputs, slope * inputs.sum(1, keepdim=True) + spread
    server = daemon(None, aggregator="scaffold", clients_per_round=2, rounds=25)
    with fedagg.Client(server.address, names=data, compression=compression) as client:
        client.init(net)
        for task in client.rounds():
            task.load_into(net)
            scaffold, optimizer = fedagg.Scaffold(task), torch.optim.SGD(net.parameters(), lr=0.03)
            inputs, targets = data[task.name]
            for _ in range(10):
                optimizer.zero_grad()
                torch.nn.functional.mse_loss(net(inputs), targets).backward()
                scaffold.correct(net)
                optimizer.step()
            scaffold.push(net, weight=1)
        client.final_model().load_into(net)

    inputs, targets = (torch.cat(parts) for parts in zip(*data.values(), strict=True))
    best = torch.linalg.lstsq(torch.nn.functional.pad(inputs, (0, 1), value=1), targets).solution.ravel()
    assert torch.dist(torch.cat([net.weight.ravel(), net.bias]), best) < tolerance
    assert net.unused.item() == 1
