"""The paper's network in eager PyTorch, for bench_network.py. It prints each seed's epoch time and test RMSE."""

import json
import sys
import time

import numpy as np
import torch
from torch import nn


def train(X, y, X_test, y_test, batch_rows, n_epochs, seed):
    torch.manual_seed(seed)
    layers, width = [], X.shape[1]
    for units, dropout in ((128, 0.3), (64, 0.3), (32, 0.0)):
        layers += [
            nn.Linear(width, units),
            nn.ReLU(),
            nn.BatchNorm1d(units),
            *([nn.Dropout(dropout)] if dropout else []),
        ]
        width = units
    network = nn.Sequential(*layers, nn.Linear(width, 1))
    optimiser, seconds, errors = torch.optim.Adam(network.parameters(), lr=1e-3, fused=True), [], []
    for _ in range(n_epochs):
        network.train()
        start = time.perf_counter()
        for rows in torch.randperm(len(y)).split(batch_rows):
            optimiser.zero_grad()
            nn.functional.mse_loss(network(X[rows])[:, 0], y[rows]).backward()
            optimiser.step()
        seconds.append(time.perf_counter() - start)
        with torch.no_grad():
            errors.append(nn.functional.mse_loss(network.eval()(X_test)[:, 0], y_test).sqrt().item())
    return seconds, errors


if __name__ == "__main__":
    path, threads, batch_rows, n_epochs, seeds = sys.argv[1], *map(int, sys.argv[2:])
    torch.set_num_threads(threads)
    arrays = [torch.from_numpy(array) for array in np.load(path).values()]
    print(json.dumps([train(*arrays, batch_rows, n_epochs, seed) for seed in range(seeds)]))
