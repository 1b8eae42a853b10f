"""Three steps of a small model, on the device that is named."""

import sys

import torch


class Model(torch.nn.Module):
    def __init__(self):
        super().__init__()
        self.first = torch.nn.Linear(64, 64)

    def forward(self, x):
        hidden = self.first(x)  # line 14
        return torch.tanh(hidden)  # line 15


torch.manual_seed(1)
model, x = Model().to(sys.argv[1]), torch.ones(8, 64, device=sys.argv[1])
for _ in range(3):
    with torch.profiler.record_function("step"):
        loss = model(x).sum()
        loss.backward()
        product = x @ x.T  # line 24
print(f"{loss.item():.4f} {product.sum().item()}")
