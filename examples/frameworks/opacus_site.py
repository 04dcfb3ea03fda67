"""A site that trains on scikit-learn's digits with Opacus, whose DP-SGD protects each of its examples.

fedagg serve --state-dir digits --rounds 10 --clients-per-round 2 &
python opacus_site.py 127.0.0.1:7070 0 & python opacus_site.py 127.0.0.1:7070 1
"""

import sys

import fedagg
import torch
from opacus import PrivacyEngine
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

address, site = sys.argv[1], int(sys.argv[2])
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images, part = images.float() / 8 - 0.6, torch.arange(len(labels)) % 3  # two sites' parts, and a test set
dataset = TensorDataset(images[part == site], labels[part == site])

net = nn.Linear(64, 10)
engine = PrivacyEngine(accountant="rdp")
net, optimizer, loader = engine.make_private(
    module=net,
    optimizer=torch.optim.SGD(net.parameters(), lr=1),
    data_loader=DataLoader(dataset, 64),
    noise_multiplier=1.5,
    max_grad_norm=1,
)

with fedagg.Client(address, name=f"site-{site}") as client:
    client.init(net)
    for task in client.rounds():
        task.load_into(net)
        for x, y in loader:
            optimizer.zero_grad()
            nn.functional.cross_entropy(net(x), y).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
        task.push(net, weight=len(dataset))  # with no loss, because Opacus adds no noise to that
    client.final_model().load_into(net)

right = net.eval()(images[part == 2]).argmax(1) == labels[part == 2]
print(f"Accuracy: {right.float().mean():.1%}, at epsilon {engine.get_epsilon(delta=1e-5):.1f}")
