"""Whether `path --what-if` comes true: predict a function twice as fast, then make it so and measure.

usage: predictions.py LONGPOLE [ROUNDS [cuda]]
With `cuda`, only the program that needs a GPU and nvcc. Every figure is a median.
Exits with 1 if a prediction is off by 5%.
"""

import json
import statistics
import sys
import tempfile
from dataclasses import dataclass, field
from pathlib import Path

from common import HERE, LAUNCHERS, build, measured, show

RECORDINGS = {"sampled": [], "traced": ["--function-trace"]}


@dataclass
class Case:
    title: str
    source: str
    compiler: str
    functions: list[str]
    arguments: list[str] = field(default_factory=list)
    launcher: list[str] = field(default_factory=list)
    # If it has one, the program prints that range's seconds, and the prediction is for that alone.
    range: str | None = None


CASES = [
    Case("Fork and join", "fork_join.c", "gcc -pthread", ["mesh", "bulk", "merge"]),
    Case("Pipeline, slow producer", "pipeline.c", "gcc -pthread", ["produce", "consume"], ["4000", "3000"]),
    Case("Pipeline, slow consumer", "pipeline.c", "gcc -pthread", ["consume"], ["3000", "4000"]),
    Case("Contended lock", "lock.c", "gcc -pthread", ["update", "prepare"]),
    Case("OpenMP, libgomp", "openmp.c", "gcc -fopenmp", ["boundary", "interior"]),
    Case("OpenMP, libomp", "openmp.c", "clang -fopenmp", ["boundary", "interior"]),
    Case("Open MPI", "straggler.c", "mpicc.openmpi", ["refine", "stencil", "write_log"], launcher=LAUNCHERS["openmpi"]),
    Case("MPICH", "straggler.c", "mpicc.mpich", ["refine", "stencil"], launcher=LAUNCHERS["mpich"]),
]
CUDA = Case("CUDA streams", "streams.cu", "nvcc -arch=native", ["solve", "monitor", "reduce"], range="run")


def check(longpole: str, case: Case, rounds: int, folder: Path) -> bool:
    command = [*case.launcher, build(case.compiler, HERE / "predictions" / case.source, folder), *case.arguments]
    output, recording = folder / "output", str(folder / "run.longpole")
    seconds: dict[tuple[str, str], list[float]] = {}

    def run(faster: str) -> float:
        whole, _ = measured(["env", f"FASTER={faster}", *command], output)
        return float(output.read_text().split()[-1]) if case.range else whole

    def predict(function: str) -> float:
        scope = ["--range", case.range] if case.range else []
        measured([longpole, "path", recording, "--format", "json", "--what-if", f"^{function}$=2x", *scope], output)
        return float(json.loads(output.read_text())["what_if"]["elapsed_ns"]) / 1e9

    for _ in range(rounds):
        for function in ["", *case.functions]:
            seconds.setdefault((function, "measured"), []).append(run(function))
        for kind, flags in RECORDINGS.items():
            measured([longpole, "trace", "--force", "--recording", recording, *flags, "--", *command], output)
            for function in case.functions:
                seconds.setdefault((function, kind), []).append(predict(function))

    def row(function: str) -> bool:
        before, after = (statistics.median(seconds[name, "measured"]) for name in ["", function])
        predictions = [statistics.median(seconds[function, kind]) for kind in RECORDINGS]
        errors = [predicted / after - 1 for predicted in predictions]
        figures = "".join(
            f"{predicted:9.3f}{error:+8.1%}" for predicted, error in zip(predictions, errors, strict=True)
        )
        return show(f"{case.title:25}{function:11}{before:8.3f}{after:8.3f}{figures}", max(map(abs, errors)) <= 0.05)

    return all([row(function) for function in case.functions])


def main(longpole: str, rounds: str = "3", which: str = "") -> bool:
    print(f"{'seconds':25}{'faster':11}{'before':>8}{'after':>8}{''.join(f'{kind:>17}' for kind in RECORDINGS)}")
    with tempfile.TemporaryDirectory() as scratch:
        return all(
            [check(longpole, case, int(rounds), Path(scratch)) for case in ([CUDA] if which == "cuda" else CASES)]
        )


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
