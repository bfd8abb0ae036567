"""Trains torchvision's ResNet-18 on random images for a few seconds, and prints its report."""

import time

import torch
from torch import nn
from torch.utils.data import DataLoader, TensorDataset
from torchvision.models import resnet18

import layerwatt

SECONDS = 6


def main() -> None:
    torch.manual_seed(0)
    model = resnet18(num_classes=10)
    optimizer = torch.optim.SGD(model.parameters(), lr=0.01, momentum=0.9)
    criterion = nn.CrossEntropyLoss()
    data = TensorDataset(torch.randn(32, 3, 64, 64), torch.randint(10, (32,)))
    batches = DataLoader(data, batch_size=8, shuffle=True)

    with layerwatt.profile(model) as run:
        end = time.monotonic() + SECONDS
        while time.monotonic() < end:
            for images, labels in batches:
                optimizer.zero_grad()
                criterion(model(images), labels).backward()
                optimizer.step()

    print(run.report().table(depth=1))


if __name__ == "__main__":
    main()
