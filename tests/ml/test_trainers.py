"""fedagg.lightning and fedagg.transformers, against FedAvg written by hand."""

import contextlib
import runpy
import signal
import sys
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import fedagg
import lightning
import pytest
import torch
from lightning.pytorch.strategies import FSDPStrategy
from safetensors.torch import load_file
from torch.utils.data import BatchSampler, DataLoader, StackDataset, SubsetRandomSampler

from .programs import EXAMPLES
from .ranks import Ranks
from .trainers import ROWS, START, Site, be_a_rank, loss_of

pytestmark = pytest.mark.ml

EVERY_ROW = list(range(12))
PEER_WEIGHT = 5


@pytest.fixture(params=["lightning", "transformers"])
def framework(request):
    return request.param


def sgd_step(weights, rows, rate=0.1):
    weights = weights.clone().requires_grad_()
    return (weights - rate * torch.autograd.grad(loss_of(weights, rows), weights)[0]).detach()


def peer_update(weights):
    return sgd_step(weights, [0, 5, 7])


def be_the_peer(address):
    with fedagg.Client(address, "peer", patience=1) as client:
        for task in client.rounds():
            task.push({"weights": peer_update(task.model.torch()["weights"])}, weight=PEER_WEIGHT)


@contextlib.contextmanager
def with_a_peer(**options):
    with ThreadPoolExecutor() as pool, fedagg.Server(clients_per_round=2, **options) as server:
        peer = pool.submit(be_the_peer, server.address)
        yield server
        peer.result()


def by_hand(rounds, weight=12, optimizer=torch.optim.SGD, *, resets=False):
    """Each version, and each round's mean loss. A round is a list of steps, and a step is a list of rows."""
    versions, losses, weights = [START], [], START.clone().requires_grad_()
    local = optimizer([weights], lr=0.1)
    for steps in rounds:
        weights.data.copy_(versions[-1])
        local = optimizer([weights], lr=0.1) if resets else local
        losses.append(0)
        for rows in steps:
            local.zero_grad()
            loss = loss_of(weights, rows)
            loss.backward()
            local.step()
            losses[-1] += loss.item() / len(steps)
        total = weight * weights.detach() + PEER_WEIGHT * peer_update(versions[-1])
        versions.append(total / (weight + PEER_WEIGHT))
    return versions, losses


def groups(items, size):
    return [items[start : start + size] for start in range(0, len(items), size)]


def flat(batches):
    return [row for batch in batches for row in batch]


def history_of(server):
    with fedagg.Client(server.address) as client:
        return client.history(per_client=True)


def final_of(server):
    with fedagg.Client(server.address) as client:
        return client.final_model().torch()["weights"]


def falling(steps, total, rate=0.1):
    return pytest.approx([rate * (1 - step / total) for step in steps])


def play_rounds(server, rounds):
    with fedagg.Client(server.address, "earlier") as client:
        client.init({"weights": START})
        for _, task in zip(range(rounds), client.rounds(), strict=False):
            task.push({"weights": START / (task.round + 1)}, weight=1)


@pytest.mark.parametrize(
    ("work", "accumulate", "steps"),
    [({"steps": 4}, 1, 4), ({"steps": 2}, 2, 2), ({"epochs": 2}, 3, 4), ({}, 1, 6)],
)
def test_the_rounds_are_fedavg_and_go_on_through_the_data(framework, work, accumulate, steps):
    with with_a_peer(rounds=3, evaluate_every=1) as server:
        site = Site(framework, accumulate=accumulate, evaluates=True).join(server.address, **work)
        history = history_of(server)

    assert len(site.batches) == 3 * steps * accumulate
    epochs = groups(flat(site.batches), 12)
    assert all(sorted(epoch) == EVERY_ROW for epoch in epochs)
    assert len({tuple(epoch) for epoch in epochs}) == len(epochs)
    versions, losses = by_hand(groups(groups(flat(site.batches), 2 * accumulate), steps))
    torch.testing.assert_close(site.weights.detach(), versions[-1])
    assert [row.weight for row in history.rounds] == [12 + PEER_WEIGHT] * 3
    assert [row.metrics for row in history.rounds] == [
        pytest.approx({"loss": loss, "local_steps": steps}, rel=1e-5) for loss in losses
    ]
    assert [(row.weight, row.metrics) for row in history.evaluations] == [
        (4, pytest.approx({"eval_loss": loss_of(version, [0, 1, 2, 3]).item()}, rel=1e-5))
        for version in versions
    ]
    assert not [path for path in Path().rglob("*") if path.is_file()]


@pytest.mark.parametrize("resets", [False, True])
def test_adam_keeps_its_state_unless_it_is_reset(framework, resets):
    with with_a_peer(rounds=3) as server:
        site = Site(framework, torch.optim.AdamW)
        site.join(server.address, steps=2, weight=2.5, **({"reset_optimizer": True} if resets else {}))

    versions, _ = by_hand(groups(site.batches, 2), 2.5, torch.optim.AdamW, resets=resets)
    torch.testing.assert_close(site.weights.detach(), versions[-1])


def test_a_stream_is_weighted_by_the_examples_that_were_used(framework):
    with with_a_peer(rounds=3, evaluate_every=3) as server:
        site = Site(framework, streams=True, evaluates=True).join(server.address, steps=4)
        assert [row.weight for row in history_of(server).evaluations] == [4, 4]

    assert flat(site.batches) == 2 * EVERY_ROW
    torch.testing.assert_close(site.weights.detach(), by_hand(groups(site.batches, 4), weight=8)[0][-1])


@pytest.mark.parametrize("argument", ["batch_sampler", "sampler"])
def test_lightning_counts_the_examples_behind_a_batch_sampler(argument):
    batches = BatchSampler(SubsetRandomSampler(range(8)), 2, drop_last=False)
    if argument == "sampler":
        loader = DataLoader(StackDataset(row=torch.arange(12)), batch_size=None, sampler=batches)
    else:
        loader = DataLoader(ROWS, batch_sampler=batches)
    with fedagg.Server(rounds=1) as server:
        Site("lightning", loader=loader).join(server.address)
        assert history_of(server).rounds[0].weight == 8


def test_lightning_finds_the_epochs_of_a_stream():
    with fedagg.Server(rounds=2) as server:
        assert flat(Site("lightning", streams=True).join(server.address, epochs=2).batches) == 4 * EVERY_ROW


def test_lightning_refuses_data_that_cannot_start_again():
    site = Site("lightning", streams=True, rows=iter(ROWS))
    with fedagg.Server(rounds=2) as server, pytest.raises(ValueError, match="no batches"):
        site.join(server.address, steps=4)


def test_the_hugging_face_trainer_needs_steps_for_a_stream():
    with fedagg.Server(rounds=2) as server, pytest.raises(ValueError, match=r"no length.*steps=100"):
        Site("transformers", streams=True).join(server.address)


@pytest.mark.parametrize(("work", "steps", "missed"), [({"steps": 4}, 4, 2), ({}, 6, 0), ({}, 6, 2)])
def test_the_schedule_spans_the_run_even_for_a_late_site(framework, work, steps, missed):
    with fedagg.Server(rounds=5) as server:
        play_rounds(server, missed)
        site = Site(framework, decays=True).join(server.address, **work)

    assert site.rates == falling(range(missed * steps, 5 * steps), 5 * steps)


@pytest.mark.parametrize("limit", ["max_steps", "max_epochs"])
@pytest.mark.parametrize("work", [{}, {"steps": 6}])
def test_each_of_lightnings_limits_spans_the_run(limit, work):
    with fedagg.Server(rounds=3) as server:
        play_rounds(server, 1)
        site = Site("lightning", decays=True, limit=limit).join(server.address, **work)

    assert site.rates == falling(range(6, 18) if limit == "max_steps" else [6] * 6 + [12] * 6, 18)


def test_the_schedule_passes_over_a_round_that_went_on_without_the_site(framework):
    def fall_behind(batch):
        if batch == 1:
            play_rounds(server, 3)

    with fedagg.Server(rounds=5) as server, pytest.warns(fedagg.UpdateWarning, match="round 1"):
        site = Site(framework, decays=True, on_batch=fall_behind).join(server.address, steps=4)

    assert site.rates == falling([*range(4), *range(12, 20)], 20)


def test_an_extension_stretches_the_schedule_and_keeps_the_optimiser(framework):
    def extend(task):
        if task.round == 2:
            with fedagg.Admin(server.address) as admin:
                admin.extend(3)

    with fedagg.Server(rounds=2) as server:
        site = Site(framework, torch.optim.AdamW, decays=True).join(server.address, steps=3, on_round=extend)

    assert site.rates[:6] == falling(range(6), 6)
    assert site.rates[6:] == falling(range(6, 15), 15)
    optimizer = site.trainer.optimizers[0] if framework == "lightning" else site.trainer.optimizer
    assert optimizer.state[site.weights]["step"] == 15


def test_the_operator_sets_the_steps_and_the_rate(framework):
    def apply(task):
        site.set_rate(task.config["lr"])
        with fedagg.Admin(server.address) as admin:
            admin.adjust(config={"lr": 0.02})

    with fedagg.Server(rounds=2, config={"local_steps": 3, "lr": 0.05}) as server:
        site = Site(framework, decays=True)
        site.join(server.address, on_round=apply)

    assert site.rates[:3] == falling(range(3), 6, 0.05)
    assert site.rates[3:] == falling(range(3, 6), 6, 0.02)


def test_ctrl_c_pushes_nothing_and_a_restart_goes_on_with_other_batches(framework):
    def interrupt(batch):
        if batch == 3:
            raise KeyboardInterrupt

    handler = signal.getsignal(signal.SIGINT)
    with fedagg.Server(rounds=3) as server:
        first = Site(framework, on_batch=interrupt)
        with contextlib.suppress(KeyboardInterrupt, SystemExit):  # Lightning turns one into the other
            first.join(server.address, steps=2, state_dir="site")
        signal.signal(signal.SIGINT, handler)
        assert len(history_of(server).rounds) == 1
        second = Site(framework).join(server.address, steps=2, state_dir="site")
        third = Site(framework).join(server.address, steps=2, state_dir="site")

    assert second.batches[:2] != first.batches[:2]
    expected = START
    for rows in first.batches[:2] + second.batches:
        expected = sgd_step(expected, rows)
    torch.testing.assert_close(second.weights.detach(), expected)
    assert (len(second.batches), third.batches) == (4, [])
    assert torch.equal(third.weights, second.weights)


def test_the_last_checkpoint_has_the_global_model_and_resumes_the_optimiser(framework):
    checkpoint = "out/last.ckpt" if framework == "lightning" else "out/checkpoint-12"
    with with_a_peer(rounds=2) as server:
        Site(framework, torch.optim.AdamW, saves=True).join(server.address)
        final = final_of(server)
    assert [str(path) for path in Path("out").iterdir()] == [checkpoint]
    is_lightning = framework == "lightning"
    saved = (
        torch.load(checkpoint)["state_dict"] if is_lightning else load_file(f"{checkpoint}/model.safetensors")
    )
    assert torch.equal(saved["weights"], final)

    seen = []
    with fedagg.Server(rounds=4) as server:
        play_rounds(server, 3)
        site = Site(framework, torch.optim.AdamW, evaluates=True)
        site.on_batch = lambda _: seen.append(site.weights.detach().clone())
        site.join(server.address, checkpoint=checkpoint)
    assert torch.equal(seen[0], START / 4)
    optimizer = site.trainer.optimizers[0] if is_lightning else site.trainer.optimizer
    assert optimizer.state[site.weights]["step"] == 18


def test_a_site_that_stops_early_abstains_and_gets_the_final_model(framework):
    with with_a_peer(rounds=5, evaluate_every=1) as server:
        with pytest.warns(fedagg.UpdateWarning, match="stopped in round 3.*abstains"):
            site = Site(framework, evaluates=True, stops_early=True).join(server.address, steps=5)
        history = history_of(server)

    assert [row.abstained for row in history.rounds] == [0, 0, 1, 1, 1]
    assert len(history.evaluations) == 6
    expected = by_hand(groups(site.batches, 5)[:2])[0][-1]
    torch.testing.assert_close(site.weights.detach(), peer_update(peer_update(peer_update(expected))))


def test_a_site_that_stops_early_leaves_a_run_with_no_end(framework):
    with fedagg.Server(rounds=0) as server, pytest.warns(fedagg.UpdateWarning, match="leaves the run"):
        site = Site(framework, evaluates=True, stops_early=True).join(server.address, steps=5)

    expected = START
    for rows in site.batches[:10]:
        expected = sgd_step(expected, rows)
    torch.testing.assert_close(site.weights.detach(), expected)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"steps": 1, "epochs": 1}, "not both"),
        ({"epochs": 0.5}, "whole number"),
        ({"weight": 0}, "above 0"),
        ({"names": ["a", "b"]}, "one site"),
        ({}, "--set local_steps.*'many'"),
    ],
)
def test_bad_options_are_explained(options, message):
    with fedagg.Server(config={"local_steps": "many"}) as server, pytest.raises(ValueError, match=message):
        Site("lightning").join(server.address, **options)


def test_sharding_is_refused():
    trainer = lightning.Trainer(accelerator="cpu", logger=False)
    trainer._accelerator_connector.strategy = FSDPStrategy()  # which Lightning accepts only with a GPU
    with pytest.raises(ValueError, match="FSDP or DeepSpeed"):
        fedagg.lightning.fit(trainer, lightning.LightningModule())


def test_two_ranks_are_one_site():
    options = {"rounds": 3, "evaluate_every": 3}
    with with_a_peer(**options) as first, with_a_peer(**options) as second:
        with Ranks(be_a_rank, {"lightning": first.address, "transformers": second.address}) as ranks:
            results = ranks.results()
        histories = [history_of(first), history_of(second)]

    for (batches, values), (others, same), history in zip(*results, histories, strict=True):
        weights = torch.tensor(values)
        steps = [own + other for own, other in zip(batches, others, strict=True)]
        assert sorted(flat(steps[:3])) == EVERY_ROW
        versions, losses = by_hand(groups(steps, 2))
        torch.testing.assert_close(weights, versions[-1])
        assert values == same
        assert [row.metrics["loss"] for row in history.rounds] == pytest.approx(losses, rel=1e-5)
        last = history.evaluations[-1]
        assert last.weight == 4
        assert last.metrics["eval_loss"] == pytest.approx(loss_of(weights, [0, 1, 2, 3]).item(), rel=1e-5)


def run_example(name, argument, monkeypatch, rounds):
    with fedagg.Server(rounds=rounds, evaluate_every=rounds) as server:
        monkeypatch.setattr(sys, "argv", [name, server.address, str(argument)])
        runpy.run_path(str(EXAMPLES / "frameworks" / name))
        return history_of(server)


def test_the_lightning_example_learns(monkeypatch):
    before, after = run_example("lightning_site.py", 0, monkeypatch, rounds=8).evaluations
    assert before.metrics["accuracy"] < 0.5 < 0.9 < after.metrics["accuracy"]


def test_the_transformers_example_learns_and_sends_only_adapters(monkeypatch):
    history = run_example("transformers_site.py", EXAMPLES / "lora/texts/bakery.txt", monkeypatch, rounds=2)

    before, after = history.evaluations
    assert after.metrics["eval_loss"] < before.metrics["eval_loss"] - 1
    adapters = load_file("example-runs/bakery/adapter_model.safetensors")
    assert history.rounds[0].payload_bytes == sum(tensor.nbytes for tensor in adapters.values())
