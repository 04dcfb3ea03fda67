"""One of two sites that train a Lightning module on scikit-learn's digits. Each has half of the classes.

fedagg serve --state-dir digits --rounds 30 --clients-per-round 2 --evaluate-every 10 &
python lightning_site.py 127.0.0.1:7070 0 & python lightning_site.py 127.0.0.1:7070 1
"""

import sys

import fedagg.lightning
import lightning
import torch
from lightning.pytorch.utilities.types import OptimizerLRScheduler
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset


class Classifier(lightning.LightningModule):
    def __init__(self) -> None:
        super().__init__()
        self.layers = nn.Sequential(nn.Linear(64, 64), nn.ReLU(), nn.Linear(64, 10))

    def training_step(self, batch: list[torch.Tensor]) -> torch.Tensor:
        return nn.functional.cross_entropy(self.layers(batch[0]), batch[1])

    def validation_step(self, batch: list[torch.Tensor]) -> None:
        self.log("accuracy", (self.layers(batch[0]).argmax(1) == batch[1]).float().mean())

    def configure_optimizers(self) -> OptimizerLRScheduler:
        optimizer = torch.optim.SGD(self.parameters(), lr=0.5)
        steps = int(self.trainer.estimated_stepping_batches)  # in all the rounds together
        schedule = torch.optim.lr_scheduler.CosineAnnealingLR(optimizer, steps)
        return {"optimizer": optimizer, "lr_scheduler": {"scheduler": schedule, "interval": "step"}}


address, site = sys.argv[1], int(sys.argv[2])
images, labels = map(torch.tensor, load_digits(return_X_y=True))
images, is_own, is_test = images.float() / 16, labels % 2 == site, torch.arange(len(labels)) % 7 == 0
training = DataLoader(TensorDataset(images[is_own & ~is_test], labels[is_own & ~is_test]), 32, shuffle=True)
validation = DataLoader(TensorDataset(images[is_own & is_test], labels[is_own & is_test]), 256)

model = Classifier()
trainer = lightning.Trainer(logger=False, enable_checkpointing=False, enable_progress_bar=False)
fedagg.lightning.fit(trainer, model, training, validation, address=address, name=f"site-{site}", steps=10)

right = model.layers(images[is_test]).argmax(1) == labels[is_test]
print(f"Accuracy on all ten digits: {right.float().mean():.1%}")
