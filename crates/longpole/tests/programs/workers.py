"""Sets NVTX ranges in the workers of a multiprocessing pool that starts as the argument says."""

import multiprocessing
import sys

import nvtx


@nvtx.annotate("work")
def work(number: int) -> None:
    for _ in range(number):
        nvtx.mark("tick", domain="clock")


if __name__ == "__main__":
    context = multiprocessing.get_context(sys.argv[1])
    whole = nvtx.start_range("whole")
    with nvtx.annotate("pool", payload=1.5):
        workers = [context.Process(target=work, args=(number,)) for number in range(8)]
        for worker in workers:
            worker.start()
        for worker in workers:
            worker.join()
    nvtx.end_range(whole)
    print([worker.exitcode for worker in workers])
