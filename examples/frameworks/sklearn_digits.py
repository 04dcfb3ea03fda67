"""Three sites train a logistic regression on handwritten digits. Each site lacks some of the digits."""

import argparse

import fedagg
import numpy as np
from sklearn.datasets import load_digits
from sklearn.linear_model import SGDClassifier
from sklearn.model_selection import train_test_split

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=20)
rounds = parser.parse_args().rounds

images, labels = load_digits(return_X_y=True)
images, test_images, labels, test_labels = train_test_split(images / 16, labels, random_state=0)
owners = (labels + np.arange(len(labels)) % 2) % 3  # two of the three sites have each digit
sites = {f"site-{i}": np.flatnonzero(owners == i) for i in range(3)}

# One row of zeros gives the estimator its shapes and all its classes, with no site's data.
model = SGDClassifier(loss="log_loss", learning_rate="constant", eta0=0.05, random_state=0)
model.partial_fit(np.zeros((1, 64)), [0], classes=range(10))

with (
    fedagg.Server(model, rounds=rounds, clients_per_round=len(sites)) as server,
    fedagg.Client(server.address, names=sites) as client,
):
    for task in client.rounds():
        rows = sites[task.name]
        task.load_into(model)
        model.partial_fit(images[rows], labels[rows])
        task.push(model, weight=len(rows))

    final = SGDClassifier(loss="log_loss")
    client.final_model().load_into(final)

print(f"Accuracy: {final.score(test_images, test_labels):.1%}")
