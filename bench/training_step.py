"""A launch-bound training loop: a small transformer, about 270 kernels a step.

Prints the milliseconds that a step takes, or with --count-kernels the number of kernels that
torch.profiler sees in the whole run. With --serve it connects to a socket, and answers each
line that holds a number of steps with their milliseconds.
"""

import argparse
import socket
import statistics
import time
from collections.abc import Callable

import torch

WARM_UP_STEPS = 30
STEPS_PER_BLOCK = 20
HAS_GPU = torch.cuda.is_available()


def prepare() -> Callable[[int], float]:
    torch.manual_seed(0)
    # On a CPU, only tiny tensors leave the operators' own costs in sight.
    device, width, shape = ("cuda", 256, (8, 64)) if HAS_GPU else ("cpu", 16, (1, 4))
    layer = torch.nn.TransformerEncoderLayer(d_model=width, nhead=4, dim_feedforward=2 * width, batch_first=True)
    model = torch.nn.TransformerEncoder(layer, num_layers=4).to(device)
    optimizer = torch.optim.AdamW(model.parameters())
    batch = torch.randn(*shape, width, device=device)

    def milliseconds_per_step(count: int) -> float:
        began = time.perf_counter()
        for _ in range(count):
            optimizer.zero_grad()
            loss = model(batch).square().mean()
            loss.backward()
            optimizer.step()
        if HAS_GPU:
            torch.cuda.synchronize()
        return (time.perf_counter() - began) * 1000 / count

    return milliseconds_per_step


def train(steps: int) -> float:
    """Returns the median over blocks of steps, which a stray pause does not move."""
    milliseconds_per_step = prepare()
    milliseconds_per_step(WARM_UP_STEPS)
    return statistics.median(milliseconds_per_step(STEPS_PER_BLOCK) for _ in range(steps // STEPS_PER_BLOCK))


def serve(address: str) -> None:
    milliseconds_per_step = prepare()
    with socket.socket(socket.AF_UNIX) as connection:
        connection.connect(address)
        for line in connection.makefile():
            connection.sendall(f"{milliseconds_per_step(int(line))}\n".encode())


def count_kernels(steps: int) -> int:
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]) as profiler:
        train(steps)
    on_gpu = [event for event in profiler.events() if event.device_type == torch.autograd.DeviceType.CUDA]
    return sum(not event.name.startswith(("Memcpy", "Memset")) and not event.is_user_annotation for event in on_gpu)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--count-kernels", action="store_true")
    parser.add_argument("--with-stacks", action="store_true", help="under torch.profiler")
    parser.add_argument("--serve", metavar="SOCKET")
    arguments = parser.parse_args()
    if arguments.serve:
        serve(arguments.serve)
    elif arguments.with_stacks:
        with torch.profiler.profile(with_stack=True):
            print(train(arguments.steps))
    else:
        print(count_kernels(arguments.steps) if arguments.count_kernels else train(arguments.steps))
