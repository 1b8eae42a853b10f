"""Loading a PyTorch trace and finding its critical path: longpole against HolisticTraceAnalysis.

usage: path.py LONGPOLE [ROUNDS [TRACE]]
Without TRACE, one of 220,000 events is made up. LONGPOLE_BENCH_PEER names a Python that has the peer. Every figure is a
median. Exits with 1 if a target is missed.
"""

import json
import os
import random
import shutil
import statistics
import sys
import tempfile
from collections.abc import Iterator
from pathlib import Path

from common import measured, show

EVENTS = 220_000
# It times itself, so that starting Python and importing do not count against it.
PEER = """
import sys, time
from hta.trace_analysis import TraceAnalysis
began = time.perf_counter()
analysis = TraceAnalysis(trace_dir=sys.argv[1])
graph, found = analysis.critical_path_analysis(rank=min(analysis.t.traces), annotation="", instance_id=None)
assert found
print(time.perf_counter() - began)
"""


def events(count: int) -> Iterator[dict[str, object]]:
    """Operators that each launch a kernel, with a sync after every 300. Times are microseconds."""
    chance, now, gpu_free = random.Random(1), 1_000_000, 0

    def event(category: str, name: str, start: int, end: int, arguments: dict[str, object]) -> dict[str, object]:
        pid, tid = (0, 7) if "stream" in arguments else (4242, 4242)
        return {
            "ph": "X",
            "cat": category,
            "name": name,
            "pid": pid,
            "tid": tid,
            "ts": start,
            "dur": end - start,
            "args": arguments,
        }

    for number in range(1, count // 5 + 1):
        kind, ids = chance.randrange(200), {"External id": number, "correlation": number}
        for depth in range(3):
            shapes = {"Input Dims": [[64, 512, 768], [768]], "Input type": ["float", "float"]}
            yield event(
                "cpu_op",
                f"aten::operator_{kind}_{depth}",
                now + depth,
                now + 20 - depth,
                {"External id": number, **shapes},
            )
        yield event("cuda_runtime", "cudaLaunchKernel", now + 5, now + 12, {**ids, "cbid": 211})
        start = max(now + 11, gpu_free + 1)
        gpu_free, now = start + chance.randint(2, 44), now + 22
        shape = {"grid": [96, 1, 1], "block": [128, 1, 1], "registers per thread": 32, "shared memory": 0}
        name = f"void at::native::vectorized_elementwise_kernel<4, Functor{kind}<float>, std::array<char*, 3ul> >(int)"
        yield event("kernel", name, start, gpu_free, {**ids, "device": 0, "context": 1, "stream": 7, **shape})
        if number % 300 == 0:
            end, ids = max(now, gpu_free) + 3, {"External id": count + number, "correlation": count + number}
            yield event("cuda_runtime", "cudaStreamSynchronize", now, end, {**ids, "cbid": 131})
            yield event(
                "cuda_sync",
                "Stream Sync",
                now + 1,
                end - 1,
                {**ids, "cuda_sync_kind": "Stream Sync", "device": 0, "stream": 7},
            )
            now = end + 1


def write(count: int, folder: Path) -> None:
    folder.mkdir()
    with (folder / "trace.json").open("w") as file:
        file.write('{"schemaVersion": 1,\n"distributedInfo": {"rank": 0},\n"traceEvents": [\n')
        file.writelines(("," if index else "") + json.dumps(event) + "\n" for index, event in enumerate(events(count)))
        file.write("]}\n")


def main(scratch: Path, longpole: str, rounds: str = "3", trace: str = "") -> bool:
    output, folders = scratch / "output", {name: scratch / name for name in ["usual", "tenfold", "given"]}
    write(EVENTS, folders["usual"])
    write(EVENTS * 10, folders["tenfold"])
    if trace:
        folders["given"].mkdir()
        shutil.copy(trace, folders["given"])
    compared = folders["given" if trace else "usual"]

    def ours(folder: Path) -> tuple[float, float]:
        return measured([longpole, "path", str(folder), "--format", "json"], output)

    def theirs() -> tuple[float, float]:
        _, memory = measured([os.environ["LONGPOLE_BENCH_PEER"], "-c", PEER, str(compared)], output)
        return float(output.read_text().split()[-1]), memory

    runs = [
        [*ours(compared), *theirs(), ours(folders["usual"])[0], ours(folders["tenfold"])[0]] for _ in range(int(rounds))
    ]
    our_s, our_bytes, their_s, their_bytes, usual_s, tenfold_s = map(statistics.median, zip(*runs, strict=True))
    results = [
        show(
            f"Load and path: {our_s:.3f} s against {their_s:.2f} s, {their_s / our_s:.0f} times as fast",
            their_s >= 20 * our_s,
        ),
        show(f"Memory: {our_bytes / 1e6:.0f} MB against {their_bytes / 1e6:.0f} MB", our_bytes <= their_bytes / 4),
        show(
            f"Ten times the events: {tenfold_s:.2f} s against {usual_s:.3f} s, {tenfold_s / usual_s:.1f} times",
            tenfold_s <= 12 * usual_s,
        ),
    ]
    return all(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(Path(scratch), *sys.argv[1:]))
