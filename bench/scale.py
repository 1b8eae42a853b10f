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
# What takes longer runs only once.
LONG_S = 60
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
    recording, output = str(folder / "run.longpole"), folder / "output"
    calls = build("cc -pthread", HERE / "calls.c", folder)

    def record(count: int) -> None:
        trace = [longpole, "trace", "--quiet", "--force", "--function-trace", "--recording", recording]
        measured([*trace, "--", calls, str(count), "4"], output)

    def simulate(*shape: int) -> None:
        subprocess.run([Path(longpole).parent / "examples/simulate", recording, *map(str, shape)], check=True)

    def timed(*words: str) -> tuple[float, int]:
        runs = [measured([longpole, *words, recording], output)]
        runs += [measured([longpole, *words, recording], output) for _ in range(1, rounds) if runs[0][0] < LONG_S]
        return statistics.median(seconds for seconds, _ in runs), max(peak for _, peak in runs)

    def figures(title: str) -> dict[str, tuple[float, int]]:
        found = {"path": timed("path"), "report": timed("report", "--format=json")}
        report = json.loads(output.read_text())
        if report["health"]["dropped"]:
            sys.exit(f"records were lost: {report['health']}")
        spans = sum(domain["calls"] for domain in report["domains"])
        print(f"{title}: {spans:,} spans in {sum(path.is_file() for path in Path(recording).rglob('*'))} files")
        return found

    def line(command: str, seconds: float, peak: int) -> str:
        return f"  {command:7}{seconds:6.2f} s, {peak / 1e6:5.0f} MB"

    met = []
    for title, make in (
        ("four threads of tiny calls", record),
        ("16 simulated ranks", lambda count: simulate(16, count // 16_000, 980, 8)),
        ("nothing but launches and kernels", lambda count: simulate(8, count // 1600, 0, 100)),
        ("nothing but MPI calls, on two hosts", lambda count: simulate(16, count // 48, 0, 0)),
    ):
        make(10_000_000)
        small = figures(title)
        print("\n".join(line(command, *figure) for command, figure in small.items()))
        print(line("export", *timed("export", "--output-format=pftrace", f"--output-directory={folder / 'out'}")))
        shutil.rmtree(folder / "out")
        make(100_000_000)
        for command, (seconds, peak) in figures(title).items():
            ratio = seconds / small[command][0]
            met.append(show(f"{line(command, seconds, peak)}, {ratio:.1f} times", peak < 2 * GB and ratio <= 12))

    simulate(1024, 500, 40, 3)
    met += [show(line(command, *it), it[0] <= 60) for command, it in figures("1,024 simulated ranks").items()]
    simulate(8, 2500, 0, 100)
    compare_cores(longpole, recording, rounds, folder)
    return all(met)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3, Path(scratch)))
