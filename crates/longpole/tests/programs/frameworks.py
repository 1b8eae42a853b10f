"""Small GPU programs, of which the argument names one."""

import sys

MB = 1 << 20


def worker():
    """For torchrun. Rank r takes 10 (r + 1) sines."""
    import torch

    torch.distributed.init_process_group("gloo")
    data = torch.ones(1024, device="cuda")
    for _ in range(10 * (torch.distributed.get_rank() + 1)):
        data.sin_()
    torch.distributed.all_reduce(data.cpu())
    torch.distributed.destroy_process_group()


def memory():
    """Prints the most that the allocator has had from CUDA, or from CUDA's pool."""
    import torch

    def block(megabytes):
        return torch.empty(megabytes * MB, dtype=torch.uint8, device="cuda").fill_(1)

    blocks = [block(size) for size in (100, 1, 30, 64)]
    del blocks[::2]
    torch.cuda.synchronize()
    torch.cuda.empty_cache()
    blocks += [block(size) for size in (90, 70)]
    blocks.clear()
    torch.cuda.synchronize()
    has_pool = torch.cuda.get_allocator_backend() == "cudaMallocAsync"
    print(torch.cuda.max_memory_allocated() if has_pool else torch.cuda.max_memory_reserved())


def profiled():
    """Takes 10 sines before torch.profiler, 10 under it and 10 after it."""
    import torch

    data = torch.ones(1024, device="cuda")

    def sines():
        for _ in range(10):
            data.sin_()
        torch.cuda.synchronize()

    sines()
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CUDA]):
        sines()
    sines()


def all_reduce():
    """Three of 1000 floats, with NCCL and one rank."""
    import torch

    torch.distributed.init_process_group("nccl", store=torch.distributed.HashStore(), rank=0, world_size=1)
    data = torch.ones(1000, device="cuda")
    for _ in range(3):
        torch.distributed.all_reduce(data)
    torch.cuda.synchronize()
    torch.distributed.destroy_process_group()


def with_triton():
    """Launches `increment` 7 times, with 8 blocks of 4 warps."""
    global tl
    import torch
    import triton
    import triton.language as tl

    @triton.jit
    def increment(data):
        places = data + tl.program_id(0) * 128 + tl.arange(0, 128)
        tl.store(places, tl.load(places) + 1)

    data = torch.zeros(1024, device="cuda")
    for _ in range(7):
        increment[(8,)](data, num_warps=4)
    print(int(data.cpu().sum()))


def with_jax():
    """Runs one fused kernel 9 times."""
    import jax
    import numpy

    step = jax.jit(lambda data: jax.numpy.tanh(data) + 1)
    data = jax.device_put(numpy.zeros(1024, numpy.float32))
    for _ in range(9):
        data = step(data)
    print(data.device.platform, round(float(numpy.asarray(data)[0]), 2))


globals()[sys.argv[1]]()
