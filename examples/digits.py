"""Trains a classifier on scikit-learn's digits, and shows each unit of loss getting dearer."""

import torch
from sklearn.datasets import load_digits
from torch import nn
from torch.utils.data import DataLoader, TensorDataset

import layerwatt

EPOCHS = 40


def main() -> None:
    torch.manual_seed(0)
    images, labels = load_digits(return_X_y=True)
    data = TensorDataset(torch.tensor(images / 16).float(), torch.tensor(labels))
    model = nn.Sequential(nn.Linear(64, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.SGD(model.parameters(), lr=0.1)
    criterion = nn.CrossEntropyLoss()

    with layerwatt.profile(model, loss=criterion) as run:
        for _ in range(EPOCHS):
            for batch, targets in DataLoader(data, batch_size=32, shuffle=True, drop_last=True):
                optimizer.zero_grad()
                criterion(model(batch), targets).backward()
                optimizer.step()

    print(run.report())


if __name__ == "__main__":
    main()
