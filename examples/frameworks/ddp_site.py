"""A site with several processes, which trains on scikit-learn's digits with DistributedDataParallel.

fedagg serve --state-dir digits --rounds 10 --clients-per-round 2 &
torchrun --standalone --nproc-per-node 2 ddp_site.py 127.0.0.1:7070 0 &
torchrun --standalone --nproc-per-node 2 ddp_site.py 127.0.0.1:7070 1
"""

import sys

import fedagg.distributed
import torch
import torch.distributed as dist
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

address, site = sys.argv[1], int(sys.argv[2])
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images, part = images.float() / 16, torch.arange(len(labels)) % 3  # two sites' parts, and a test set
dataset = TensorDataset(images[part == site], labels[part == site])

dist.init_process_group("gloo")  # with GPUs: "nccl", and move the module and each batch to this rank's GPU
sampler = DistributedSampler[tuple[torch.Tensor, ...]](dataset)
net = nn.parallel.DistributedDataParallel(nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10)))
optimizer = torch.optim.SGD(net.parameters(), lr=0.5)

# Every rank runs this loop. Only rank 0 connects to the daemon.
with fedagg.distributed.Client(address, name=f"site-{site}") as client:
    client.init(net)
    for task in client.rounds():
        task.load_into(net)
        sampler.set_epoch(task.round)
        for x, y in DataLoader(dataset, 16, sampler=sampler):
            optimizer.zero_grad()
            loss = nn.functional.cross_entropy(net(x), y)
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        task.push(net, weight=len(dataset), metrics={"loss": loss})  # the whole site's weight
    client.final_model().load_into(net)

right = net.module(images[part == 2]).argmax(1) == labels[part == 2]
print(f"Accuracy at rank {dist.get_rank()}: {right.float().mean():.1%}")
dist.destroy_process_group()
