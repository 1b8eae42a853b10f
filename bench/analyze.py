"""The full text report of a workload: longpole against rocprof-compute, and how it scales.

usage: analyze.py LONGPOLE [ROUNDS]
LONGPOLE_TEST_DATA names the folder with `workloads`, and LONGPOLE_BENCH_PEER the command that runs rocprof-compute 3.3.
Without a peer, only longpole is timed. Every figure of ours is a median; the peer runs the large workload once.
Exits with 1 if a target is missed.
"""

import csv
import os
import random
import shlex
import shutil
import statistics
import sys
import tempfile
from pathlib import Path

from common import measured, show


def repeat(original: Path, copy: Path, dispatches: int) -> None:
    """Repeats the rows with their counts varied, since equal values would make quartiles too cheap."""
    chance = random.Random(1)
    copy.mkdir()
    shutil.copyfile(original / "sysinfo.csv", copy / "sysinfo.csv")
    for source in [original / "pmc_perf.csv", *original.glob("SQ_*.csv")]:
        with source.open(newline="") as file:
            titles, *rows = csv.reader(file)
        counted = [title.startswith(("SQ", "TC", "TA_", "TD_", "SPI", "CP", "GRBM")) for title in titles]
        varied = [
            [
                str(round(float(cell) * chance.uniform(0.9, 1.1))) if is_count else cell
                for cell, is_count in zip(rows[number % len(rows)], counted, strict=True)
            ]
            for number in range(min(dispatches, 997))
        ]
        with (copy / source.name).open("w", newline="") as file:
            writer = csv.writer(file, lineterminator="\n")
            writer.writerow(titles)
            writer.writerows([number, *varied[number % len(varied)][1:]] for number in range(dispatches))


def main(longpole: str, rounds: int, folder: Path) -> bool:
    workloads, output = Path(os.environ["LONGPOLE_TEST_DATA"]) / "workloads", folder / "output"
    peer = shlex.split(os.environ.get("LONGPOLE_BENCH_PEER", ""))

    def cost(command: list[str], name: str, times: int) -> tuple[float, float]:
        runs = [measured([*command, "analyze", "--path", str(folder / name)], output) for _ in range(times)]
        return statistics.median(run[0] for run in runs), max(run[1] for run in runs) / 1e6

    # The peer writes into a workload.
    shutil.copytree(workloads / "vcopy_MI200", folder / "3", copy_function=shutil.copyfile)
    (folder / "3").chmod(0o755)
    for dispatches in [10_000, 100_000]:
        repeat(workloads / "vcopy2_MI300X_A1", folder / str(dispatches), dispatches)
    small, large, largest = (cost([longpole], name, rounds) for name in ["3", "10000", "100000"])
    growth = [after / before for before, after in zip(large, largest, strict=True)]
    print(f"3 dispatches on MI200: {small[0]:.3f} s. 10,000 on MI300X: {large[0]:.3f} s, {large[1]:.0f} MB")
    figures = f"{largest[0]:.2f} s and {largest[1]:.0f} MB, {growth[0]:.1f} and {growth[1]:.1f} times as much"
    results = [show(f"100,000 dispatches: {figures}", max(growth) <= 12)]
    if peer:
        seconds, _ = cost(peer, "3", rounds)
        ratio = seconds / small[0]
        results.append(show(f"The peer on 3: {seconds:.1f} s, {ratio:.0f} times as long", ratio >= 100))
        seconds, megabytes = cost(peer, "10000", 1)
        ratio = seconds / large[0]
        results.append(show(f"The peer on 10,000: {seconds:.0f} s, {ratio:.0f} times as long", ratio >= 200))
        results.append(show(f"Its memory: {megabytes:.0f} MB", megabytes >= 3 * large[1]))
    return all(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 5, Path(scratch)))
