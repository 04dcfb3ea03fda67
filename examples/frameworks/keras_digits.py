"""Three sites train a Keras network with BatchNormalization and Dropout on handwritten digits."""

import argparse
import os

os.environ.setdefault("KERAS_BACKEND", "jax")  # Keras reads this when it is imported

import fedagg
import keras
import numpy as np
from keras import layers
from sklearn.datasets import load_digits

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("--rounds", type=int, default=20)
rounds = parser.parse_args().rounds

images, labels = load_digits(return_X_y=True)
images = (images / 16).astype(np.float32)
sites = {f"site-{i}": np.arange(i, len(labels) - 5, 4) for i in range(3)}  # the last quarter is for testing

keras.utils.set_random_seed(0)
model = keras.Sequential(
    [
        keras.Input((64,)),
        layers.Dense(32),
        layers.BatchNormalization(momentum=0.9),
        layers.ReLU(),
        layers.Dropout(0.1),
        layers.Dense(10, activation="softmax"),
    ]
)
model.compile(keras.optimizers.SGD(0.2), "sparse_categorical_crossentropy")

with (
    fedagg.Server(model, rounds=rounds, clients_per_round=len(sites)) as server,
    fedagg.Client(server.address, names=sites) as client,
):
    for task in client.rounds():
        rows = sites[task.name]
        task.load_into(model)
        history = model.fit(images[rows], labels[rows], batch_size=32, verbose=0)
        task.push(model, weight=len(rows), metrics={"loss": history.history["loss"][-1]})
    client.final_model().load_into(model)

predicted = model.predict_on_batch(images[3::4]).argmax(axis=1)
print(f"Accuracy: {np.mean(predicted == labels[3::4]):.1%}")
