"""Training runs in each framework, on two ranks: `runs.py FRAMEWORK FOLDER`. Each rank writes what it saw as JSON.

The loaders of the first run are made before the framework has started its processes.
"""

import json
import os
import sys
import warnings
from pathlib import Path

import numpy as np
import torch

import lumen_store as ls
from lumen_store.torch import DataLoader

ROWS, BATCH, STEPS, EPOCHS = 37, 4, 5, 3
FOLDER = Path(sys.argv[2])
DATA = ls.open(FOLDER / "s.zarr")


def noisy(row, rng):
    return {**row, "x": row["x"] + np.float32(rng.normal())}


def make_loader():
    return DataLoader(DATA, BATCH, shuffle=True, transform=noisy)


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.weight, self.seen = torch.nn.Parameter(torch.ones(3)), []

    def forward(self, x, id, **_):
        self.seen.append(id.tolist())
        return {"loss": ((x @ self.weight - id / ROWS) ** 2).mean()}

    def result(self):
        return {"seen": self.seen, "weights": self.weight.tolist()}


def sgd(model):
    return torch.optim.SGD(model.parameters(), 0.05)


def in_lightning():
    import lightning
    from lightning.pytorch.callbacks import ModelCheckpoint

    class Module(lightning.LightningModule):
        def __init__(self):
            super().__init__()
            self.model = Model()

        def training_step(self, batch):
            return self.model(**batch)["loss"]

        def validation_step(self, batch):
            pass

        def predict_step(self, batch):
            return batch["id"].tolist()

        def configure_optimizers(self):
            return sgd(self)

        def train_dataloader(self):
            return make_loader()

        def predict_dataloader(self):
            return DataLoader(DATA, BATCH, transform=lambda row, _: {"id": -row["id"]})

    def trainer(**options):
        quiet = {"logger": False, "enable_progress_bar": False, "enable_model_summary": False}
        options = {"enable_checkpointing": "callbacks" in options, "max_epochs": EPOCHS, **quiet, **options}
        return lightning.Trainer(devices=2, strategy="ddp", accelerator="cpu", **options)

    def fit(*loaders, checkpoint=None, **options):
        module = Module()
        trainer(**options).fit(module, *loaders, ckpt_path=checkpoint and FOLDER / f"{checkpoint}.ckpt")
        return module.model.result()

    def saving(name, **options):
        return ModelCheckpoint(FOLDER, name, save_top_k=-1, auto_insert_metric_name=False, **options)

    savers = [saving("step{step}", every_n_train_steps=1), saving("epoch{epoch}")]
    results = {"unbroken": fit(make_loader(), callbacks=savers)}
    results["validated"] = fit(make_loader(), DataLoader(DATA, 9), callbacks=[saving("validated{epoch}")])
    results["reloaded"] = fit(reload_dataloaders_every_n_epochs=1)
    for checkpoint in ("step7", f"step{STEPS}", "epoch0", "epoch1"):
        results[checkpoint] = fit(make_loader(), checkpoint=checkpoint)
        results[f"{checkpoint}, reloaded"] = fit(checkpoint=checkpoint, reload_dataloaders_every_n_epochs=1)
    results["validated0"] = fit(make_loader(), DataLoader(DATA, 9), checkpoint="validated0")
    fit(make_loader(), overfit_batches=1, max_epochs=1, limit_val_batches=0)
    predicted = [trainer().predict(Module(), loader) for loader in (None, Module().predict_dataloader())]
    return results, {"predicted": predicted}


def in_fabric():
    import lightning

    loader, fabric = make_loader(), lightning.Fabric(devices=2, strategy="ddp", accelerator="cpu")
    fabric.launch()

    def run(loader, checkpoint=None):
        plain = Model()
        model, optimizer = fabric.setup(plain, sgd(plain))
        state, batches = {"model": model, "loader": loader}, fabric.setup_dataloaders(loader)
        if checkpoint:
            fabric.load(FOLDER / checkpoint, state)
        for _ in range(loader.state_dict()["epoch"], EPOCHS):
            for batch in batches:
                optimizer.zero_grad()
                fabric.backward(model(**batch)["loss"])
                optimizer.step()
                if not checkpoint:
                    fabric.save(FOLDER / f"step{len(plain.seen)}", state)
        return plain.result()

    return {"unbroken": run(loader)} | {name: run(make_loader(), name) for name in ("step7", "step10")}, {}


def in_accelerate():
    from accelerate import Accelerator

    loader, accelerator = make_loader(), Accelerator(cpu=True)
    plain = Model()
    model, optimizer = accelerator.prepare(plain, sgd(plain))

    def run(loader, done=0, *, by_state=False):
        loader, plain.seen = accelerator.prepare(loader), []
        accelerator._custom_objects.clear()
        accelerator.register_for_checkpointing(loader if by_state or not done else make_loader())
        if done:
            accelerator.load_state(FOLDER / f"step{done}")
        for epoch in range(done // STEPS, EPOCHS):
            loader.set_epoch(epoch)
            skips = done and not by_state and epoch == done // STEPS
            for batch in accelerator.skip_first_batches(loader, done % STEPS) if skips else loader:
                optimizer.zero_grad()
                accelerator.backward(model(**batch)["loss"])
                optimizer.step()
                if not done:
                    accelerator.save_state(FOLDER / f"step{len(plain.seen)}")
        accelerator.wait_for_everyone()
        return plain.result()

    def gathered(size, **options):
        try:
            batches = accelerator.prepare(DataLoader(DATA, size, **options))
            return torch.cat([accelerator.gather_for_metrics(batch["id"]) for batch in batches]).tolist()
        except ls.InputError as error:
            return str(error)

    def rates():
        batches, own, found = DataLoader(DATA, BATCH), sgd(Model()), []
        schedule = torch.optim.lr_scheduler.LinearLR(own, 1.0, 0.0, total_iters=len(batches))
        own, batches, schedule = accelerator.prepare(own, batches, schedule)
        for _ in batches:
            found.append(schedule.get_last_lr()[0] / 0.05)
            own.step()
            schedule.step()
        return found

    results = {"unbroken": run(loader)}
    for done in (7, 10):
        results |= {
            f"skip {done}": run(make_loader(), done),
            f"state {done}": run(make_loader(), done, by_state=True),
        }
    others = {
        "exact": [gathered(size, real_key="real") for size in (4, 6)],
        "refused": [gathered(4), gathered(6), gathered(None, bucket_by="id", max_tokens=2 * ROWS)],
        "rates": rates(),
    }
    return results, others


def in_trainer():
    import transformers

    class Trainer(transformers.Trainer):
        def get_train_dataloader(self):
            return self.loader

    def run(loader, checkpoint=None):
        arguments = transformers.TrainingArguments(
            FOLDER / ("later" if checkpoint else "first"),
            num_train_epochs=EPOCHS,
            learning_rate=0.05,
            save_steps=1,
            use_cpu=True,
            ddp_backend="gloo",
            disable_tqdm=True,
        )
        trainer = Trainer(model := Model(), arguments)
        trainer.loader = loader
        trainer.train(checkpoint and str(FOLDER / "first" / checkpoint))
        trainer.accelerator.wait_for_everyone()
        return model.result()

    results = {"unbroken": run(make_loader())}
    return results | {name: run(make_loader(), name) for name in ("checkpoint-7", "checkpoint-10")}, {}


if __name__ == "__main__":
    with warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        runs, others = globals()[f"in_{sys.argv[1]}"]()
    said = [str(warning.message) for warning in caught]
    (FOLDER / f"{os.environ['RANK']}.json").write_text(json.dumps({"runs": runs, "warnings": said, **others}))
    torch.distributed.barrier()
    torch.distributed.destroy_process_group()
