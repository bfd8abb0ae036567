"""A script for torchrun that knows nothing of layerwatt, unless it is given a folder."""

import sys
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch import nn
from torch.distributed import all_reduce

STEPS = 8
PAUSE = 0.2


class Net(nn.Module):
    def __init__(self):
        super().__init__()
        self.body = nn.Sequential(nn.Linear(4, 8), nn.ReLU())
        self.head = nn.Linear(8, 2)

    def forward(self, x):
        return self.head(self.body(x))


def train(model, steps, pause=0.0):
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    for _ in range(steps):
        time.sleep(pause)
        optimizer.zero_grad()
        model(torch.ones(3, 4)).sum().backward()
        optimizer.step()


def sharded_models():
    from torch.distributed import fsdp
    from torch.distributed.device_mesh import init_device_mesh

    for original in (False, True):
        yield (
            f"fsdp1-{original}",
            fsdp.FullyShardedDataParallel(
                Net(),
                auto_wrap_policy=fsdp.wrap.ModuleWrapPolicy([nn.Sequential]),
                device_id=torch.device("cpu"),
                use_orig_params=original,
            ),
        )
    if hasattr(fsdp, "fully_shard"):
        model, mesh = Net(), init_device_mesh("cpu", (2,))
        fsdp.fully_shard(model.body, mesh=mesh)
        yield "fsdp2", fsdp.fully_shard(model, mesh=mesh)


def profile_by_hand(folder):
    import layerwatt

    for name, model in sharded_models():
        with layerwatt.profile(model, f"{folder}/{name}.lw"):
            train(model, 2)
    with layerwatt.profile(path=f"{folder}/explicit.lw") as run:
        dist.barrier()
        # Rank 0's pause starts only once rank 1 is about to wait for it.
        ones, arrived = torch.ones(1), Path(folder, "arrived")
        if dist.get_rank() == 1:
            arrived.touch()
        else:
            while not arrived.exists():
                time.sleep(0.01)
            time.sleep(2 * PAUSE)
        all_reduce(ones)
    assert "must not be added up" in " ".join(run.report().to_dict()["warnings"])
    dist.barrier()  # The method that it waits in is torch's own again.


def main():
    dist.init_process_group("gloo")
    if len(sys.argv) > 1:
        profile_by_hand(sys.argv[1])
    else:
        train(nn.parallel.DistributedDataParallel(Net()), STEPS, PAUSE * dist.get_rank())
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
