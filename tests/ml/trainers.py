"""One tiny regression, for Lightning and for the Hugging Face Trainer, that records how it is trained."""

import dataclasses
from collections.abc import Callable

import fedagg.lightning
import fedagg.transformers
import lightning
import torch
import transformers
from lightning.pytorch.callbacks import EarlyStopping, ModelCheckpoint
from torch.utils.data import DataLoader, IterableDataset

X = torch.linspace(-1, 1, 36).reshape(12, 3).mul(7).sin()
Y = X @ torch.tensor([1.0, -2.0, 0.5]) + torch.linspace(0, 1, 12)
START = torch.tensor([0.3, 0.1, -0.2])
ROWS = [{"row": torch.tensor(row), "labels": Y[row]} for row in range(12)]
HELD_OUT = ROWS[:4]


def loss_of(weights, rows):
    return (X[rows] @ weights - Y[rows]).square().mean()


class Stream(IterableDataset):
    def __init__(self, rows):
        self.rows = rows

    def __iter__(self):
        return iter(self.rows)


@dataclasses.dataclass
class Site:
    """`join` trains it. `batches` and `rates` then have each batch's rows and learning rate."""

    framework: str
    optimizer: type = torch.optim.SGD
    rate: float = 0.1
    decays: bool = False  # linearly, to 0
    limit: str = "estimated_stepping_batches"  # of Lightning's trainer, that the decay is based on
    accumulate: int = 1
    streams: bool = False
    evaluates: bool = False
    stops_early: bool = False  # at the second of its own evaluations
    saves: bool = False
    rows: object = None  # of the stream
    loader: object = None  # for Lightning, in place of the usual one
    ranks: int = 1
    on_batch: Callable = lambda count: None

    def join(self, address, **options):
        torch.manual_seed(0)
        self.batches, self.rates = [], []
        self.weights = torch.nn.Parameter(START.clone())
        getattr(self, f"_join_{self.framework}")(address=address, name="site", **options)
        return self

    def set_rate(self, rate):
        self.rate = rate
        if self.framework == "transformers":
            self.trainer.args.learning_rate = rate

    def _note(self, rows, optimizer):
        self.on_batch(len(self.batches))
        self.batches.append(rows.tolist())
        self.rates.append(optimizer.param_groups[0]["lr"])

    def _join_lightning(site, checkpoint=None, **options):
        class Module(lightning.LightningModule):
            def training_step(self, batch):
                site._note(batch["row"], self.trainer.optimizers[0])
                loss = loss_of(self.weights, batch["row"])
                self.log("train_loss", loss, on_epoch=True, batch_size=2)
                return loss

            def validation_step(self, batch, index):
                self.log("eval_loss", loss_of(self.weights, batch["row"]), batch_size=2)

            def configure_optimizers(self):
                optimizer = site.optimizer(self.parameters(), lr=site.rate)
                if not site.decays:
                    return optimizer
                length = getattr(self.trainer, site.limit)
                scheduler = torch.optim.lr_scheduler.LinearLR(optimizer, 1, 0, length)
                interval = "epoch" if site.limit == "max_epochs" else "step"
                return [optimizer], [{"scheduler": scheduler, "interval": interval}]

        module = Module()
        module.weights = site.weights
        callbacks = [EarlyStopping("eval_loss", min_delta=1e9, patience=1)] if site.stops_early else []
        callbacks += [ModelCheckpoint("out", "last")] if site.saves else []
        site.trainer = lightning.Trainer(
            accelerator="cpu",
            devices=site.ranks,
            strategy="ddp" if site.ranks > 1 else "auto",
            max_epochs=1,
            accumulate_grad_batches=site.accumulate,
            callbacks=callbacks,
            logger=False,
            enable_checkpointing=site.saves,
            enable_model_summary=False,
            enable_progress_bar=site.evaluates,
        )
        training = site.loader or (
            DataLoader(Stream(site.rows or ROWS), 2) if site.streams else DataLoader(ROWS, 2, shuffle=True)
        )
        validation = DataLoader(Stream(HELD_OUT) if site.streams else HELD_OUT, 2) if site.evaluates else None
        fedagg.lightning.fit(site.trainer, module, training, validation, ckpt_path=checkpoint, **options)

    def _join_transformers(site, checkpoint=None, **options):
        class Module(torch.nn.Module):
            def forward(self, row, labels):
                if self.training:
                    site._note(row, site.trainer.optimizer)
                return {"loss": loss_of(self.weights, row)}

        module = Module()
        module.weights = site.weights
        arguments = transformers.TrainingArguments(
            "out",
            use_cpu=True,
            ddp_backend="gloo" if site.ranks > 1 else None,
            max_steps=1,
            per_device_train_batch_size=2,
            gradient_accumulation_steps=site.accumulate,
            optim="sgd" if site.optimizer is torch.optim.SGD else "adamw_torch",
            weight_decay=0 if site.optimizer is torch.optim.SGD else 0.01,
            learning_rate=site.rate,
            lr_scheduler_type="linear" if site.decays else "constant",
            max_grad_norm=0,
            eval_strategy="epoch" if site.stops_early else "no",
            save_strategy="epoch" if site.stops_early else "steps" if site.saves else "no",
            load_best_model_at_end=site.stops_early,
            report_to="none",
        )
        site.trainer = transformers.Trainer(
            module,
            arguments,
            train_dataset=Stream(site.rows or ROWS) if site.streams else ROWS,
            eval_dataset=(Stream(HELD_OUT) if site.streams else HELD_OUT) if site.evaluates else None,
            callbacks=[transformers.EarlyStoppingCallback(1, 1e9)] if site.stops_early else [],
        )
        if site.ranks > 1:
            site.trainer.evaluate()  # after this, the Trainer would not wrap the model for DDP
        fedagg.transformers.train(site.trainer, resume_from_checkpoint=checkpoint, **options)


def be_a_rank(addresses):
    """Joins a federation with each framework in turn, because importing them takes most of the time."""
    sites = [Site(name, evaluates=True, ranks=2).join(at, steps=2) for name, at in addresses.items()]
    return [(site.batches, site.weights.tolist()) for site in sites]
