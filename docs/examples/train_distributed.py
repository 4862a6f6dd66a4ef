"""Train on fold 0 of a marked MNIST store, resuming from the checkpoint if there is one.

torchrun --standalone --nproc-per-node 2 train_distributed.py mnist.zarr checkpoint.pt
"""

import sys
from pathlib import Path

import torch
import torch.distributed as dist

import lumen_store as ls
from lumen_store.torch import DataLoader

EPOCHS = 2
CHECKPOINT_STEPS = 50


def main(store: str, checkpoint: Path) -> None:
    dist.init_process_group("gloo")
    torch.manual_seed(0)
    train, _ = ls.open(store).fold(0)
    adapter = ls.Adapter(x=ls.Field("image", standardize="global", flatten=True), y=ls.Field("label"))
    loader = DataLoader(train, 64, shuffle=True, batcher=adapter.fit(train), memory="20MB")
    model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(784, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    parts = {"loader": loader, "model": model, "optimizer": optimizer}

    def save() -> None:
        if dist.get_rank() == 0:
            # Written aside and renamed, so that a kill can't leave half a checkpoint.
            torch.save({name: part.state_dict() for name, part in parts.items()}, f"{checkpoint}.new")
            Path(f"{checkpoint}.new").replace(checkpoint)

    if checkpoint.exists():
        for name, state in torch.load(checkpoint, weights_only=True).items():
            parts[name].load_state_dict(state)

    for _ in range(loader.state_dict()["epoch"], EPOCHS):
        for step, batch in enumerate(loader, 1):
            optimizer.zero_grad()
            torch.nn.functional.cross_entropy(model(batch["x"]), batch["y"]).backward()
            optimizer.step()
            if step % CHECKPOINT_STEPS == 0:
                save()
    save()
    dist.destroy_process_group()


if __name__ == "__main__":
    main(sys.argv[1], Path(sys.argv[2]))
