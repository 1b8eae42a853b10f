"""`report`, `path` and `export` on 10 and 100 million spans, and on a simulated job of 1,024 ranks.
Then what each command wins from all cores.

usage: scale.py LONGPOLE [ROUNDS]. The `simulate` example must be built beside LONGPOLE.
The temporary folder must be on a disk with 20 GB free.
"""

import json
import os
import shutil
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, build, measured, show

GB = 10**9
# Of the small recording, before and after each of the large one.
SMALL_RUNS = 2
Figure = tuple[float, int]
FORMATS = "csv", "json", "chrome", "pftrace", "otf2", "rocpd"


def compare_cores(longpole: str, recording: str, rounds: int, folder: Path) -> None:
    cores = os.sched_getaffinity(0)
    exports = [["export", f"--output-format={name}", f"--output-directory={folder / 'out'}"] for name in FORMATS]

    def seconds(command: list[str]) -> float:
        shutil.rmtree(folder / "out", ignore_errors=True)
        return measured([*command, recording], folder / "output")[0]

    print(f"launches and kernels, on one core and on {len(cores)}")
    for words in [["report"], ["report", "--tree=top-down"], ["path"], *exports]:
        ways = ["taskset", "-c", str(min(cores)), longpole, *words], [longpole, *words]
        runs = [[seconds(way) for way in ways] for _ in range(rounds)]
        one, every = (statistics.median(times) for times in zip(*runs, strict=True))
        print(f"  {' '.join(words[:2]):31}{one:6.2f} s, {every:6.2f} s", flush=True)


def main(longpole: str, rounds: int, folder: Path) -> bool:
    small, large, output = str(folder / "small.longpole"), str(folder / "large.longpole"), folder / "output"
    calls = build("cc -pthread", HERE / "calls.c", folder)

    def record(recording: str, count: int) -> None:
        trace = [longpole, "trace", "--quiet", "--force", "--function-trace", "--recording", recording]
        measured([*trace, "--", calls, str(count), "4"], output)

    def simulate(recording: str, *shape: int) -> None:
        subprocess.run([Path(longpole).parent / "examples/simulate", recording, *map(str, shape)], check=True)

    def describe(title: str, recording: str) -> None:
        measured([longpole, "report", "--format=json", recording], output)
        report = json.loads(output.read_text())
        if report["health"]["dropped"]:
            sys.exit(f"records were lost: {report['health']}")
        spans = sum(domain["calls"] for domain in report["domains"])
        print(f"{title}: {spans:,} spans in {sum(path.is_file() for path in Path(recording).rglob('*'))} files")

    def runs(count: int, *words: str) -> list[Figure]:
        return [measured([longpole, *words], output) for _ in range(count)]

    def usual(figures: list[Figure]) -> Figure:
        return statistics.median(seconds for seconds, _ in figures), max(peak for _, peak in figures)

    def line(command: str, figure: Figure) -> str:
        return f"  {command:7}{figure[0]:6.2f} s, {figure[1] / 1e6:5.0f} MB"

    def compare_sizes(command: str) -> bool:
        """In turns, since a shared machine's speed drifts by more than the target allows."""
        of_small, of_large = runs(SMALL_RUNS, command, small), []
        for _ in range(rounds):
            of_large += runs(1, command, large)
            of_small += runs(SMALL_RUNS, command, small)
        (seconds, peak), ratio = usual(of_large), usual(of_large)[0] / usual(of_small)[0]
        both = f"{line(command, usual(of_small))};{line('', (seconds, peak))}"
        return show(f"{both}, {ratio:.1f} times", peak < 2 * GB and ratio <= 12)

    met = []
    for title, make in (
        ("four threads of tiny calls", record),
        ("16 simulated ranks", lambda name, count: simulate(name, 16, count // 16_000, 980, 8)),
        ("nothing but launches and kernels", lambda name, count: simulate(name, 8, count // 1600, 0, 100)),
        ("nothing but MPI calls, on two hosts", lambda name, count: simulate(name, 16, count // 48, 0, 0)),
    ):
        for recording, count in (small, 10_000_000), (large, 100_000_000):
            make(recording, count)
            describe(title, recording)
        met += [compare_sizes("report"), compare_sizes("path")]
        print(line("export", usual(runs(rounds, "export", small, "-f", "pftrace", "-d", str(folder / "out")))))
        shutil.rmtree(folder / "out")

    simulate(large, 1024, 500, 40, 3)
    describe("1,024 simulated ranks", large)
    for command in "report", "path":
        figure = usual(runs(rounds, command, large))
        met.append(show(line(command, figure), figure[0] <= 60))
    simulate(small, 8, 2500, 0, 100)
    compare_cores(longpole, small, rounds, folder)
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3, Path(scratch)))
