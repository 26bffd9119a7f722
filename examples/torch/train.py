"""Trains one small model with eager torch, and again with each fused kernel. The losses must agree."""

import math
import sys
from pathlib import Path

import reference
import torch

from vfunc_tasks import Project

DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


class GatedMlp(torch.nn.Module):
    def __init__(self, swiglu):
        super().__init__()
        self.swiglu, self.up, self.down = swiglu, torch.nn.Linear(8, 2 * 32), torch.nn.Linear(32, 1)

    def forward(self, x):
        return self.down(self.swiglu(*self.up(x).chunk(2, dim=1)))


def train(swiglu, steps=60):
    """The first and the last loss."""
    torch.manual_seed(0)
    model, x = GatedMlp(swiglu).to(DEVICE), torch.randn(64, 8, device=DEVICE)
    target, losses = x[:, :1] * x[:, 1:2], []
    optimizer = torch.optim.SGD(model.parameters(), lr=0.2)
    for _ in range(steps):
        loss = torch.nn.functional.mse_loss(model(x), target)
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()
        losses.append(loss.item())
    return losses[0], losses[-1]


def main():
    with Project(Path(__file__).parent) as project:
        fused = {kernel: project.load("swiglu", kernel) for kernel in ("cuda", "triton")}
    losses = {name: train(swiglu) for name, swiglu in {"eager": reference.swiglu, **fused}.items()}
    for name, (first, last) in losses.items():
        print(f"{name:<6} loss {first:.5f} -> {last:.5f}")
    if not all(math.isclose(last, losses["eager"][1], rel_tol=1e-3) for _, last in losses.values()):
        sys.exit("the losses differ")


if __name__ == "__main__":
    main()
