"""What tracing every function costs: longpole against uftrace, on the same program in the same run.

usage: functions.py LONGPOLE [ROUNDS]
Every figure is a median, and every time is wall-clock time. Exits with 1 if a target is missed.
"""

import json
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

CALLS = 10_000_000


@dataclass
class Tracer:
    record: list[str]
    report: list[str]
    output: Path
    count_leaf_calls: Callable[[str], int]


@dataclass
class Figures:
    ns_per_call: float
    command_s: float
    bytes_per_call: float
    report_s: float
    resident_mb: float


def timed(command: list[str]) -> tuple[float, str]:
    began = time.perf_counter()
    output = subprocess.run(command, check=True, capture_output=True, text=True).stdout
    return time.perf_counter() - began, output


def leaf_calls_in_longpole(report: str) -> int:
    parsed = json.loads(report)
    if parsed["health"]["dropped"] or parsed["health"]["invalid"]:
        sys.exit(f"longpole lost records: {parsed['health']}")
    return sum(row["calls"] for row in parsed["domains"][0]["rows"] if row["name"] == "leaf")


def leaf_calls_in_uftrace(report: str) -> int:
    return sum(int(line.split()[-2]) for line in report.splitlines() if line.endswith(" leaf"))


def measure(tracer: Tracer, program: Path, calls: int, threads: int = 1) -> Figures:
    run = [str(program), str(calls), str(threads)]
    untraced_ns = int(timed(run)[1].split()[0])
    command_s, printed = timed(tracer.record + run)
    traced_ns, resident_kb = map(int, printed.split())
    report_s, report = timed(tracer.report)
    if tracer.count_leaf_calls(report) != calls // 4 * 3:
        sys.exit(f"{tracer.record[0]} did not save every call")
    stored = sum(path.stat().st_size for path in tracer.output.rglob("*") if path.is_file())
    shutil.rmtree(tracer.output)
    return Figures((traced_ns - untraced_ns) * threads / calls, command_s, stored / calls, report_s, resident_kb / 1024)


def medians(runs: list[Figures]) -> Figures:
    return Figures(*(statistics.median(column) for column in zip(*(vars(run).values() for run in runs), strict=True)))


def compare(tracers: list[Tracer], program: Path, rounds: int, threads: int) -> list[Figures]:
    runs = [[measure(tracer, program, CALLS, threads) for tracer in tracers] for _ in range(rounds)]
    return [medians(list(of_tracer)) for of_tracer in zip(*runs, strict=True)]


def main(longpole: str, rounds: int, folder: Path) -> bool:
    program, recording, data = folder / "calls", folder / "run.longpole", folder / "uftrace.data"
    clocked, source = folder / "clocked", Path(__file__).with_name("calls.c")
    subprocess.run(["cc", "-O2", "-pthread", source, "-o", program], check=True)
    subprocess.run(["cc", "-O2", "-pthread", "-DREADS_CLOCK", source, "-o", clocked], check=True)

    def plain_ns(path: Path) -> float:
        return statistics.median(int(timed([str(path), str(CALLS)])[1].split()[0]) for _ in range(rounds)) / CALLS

    floor_ns = plain_ns(clocked) - plain_ns(program)
    tracers = [
        Tracer(
            [longpole, "trace", "--function-trace", "--recording", str(recording), "--"],
            [longpole, "report", str(recording), "--format", "json"],
            recording,
            leaf_calls_in_longpole,
        ),
        Tracer(
            ["uftrace", "record", "-P", ".", "--no-libcall", "--no-event", "-d", str(data)],
            ["uftrace", "report", "--no-pager", "-d", str(data)],
            data,
            leaf_calls_in_uftrace,
        ),
    ]
    ours, theirs = compare(tracers, program, rounds, threads=1)
    ours_in_two, theirs_in_two = compare(tracers, program, rounds, threads=2)
    longer = measure(tracers[0], program, CALLS * 10)

    rows: list[tuple[str, float, float, float | None]] = [
        ("ns added per call", ours.ns_per_call, theirs.ns_per_call, theirs.ns_per_call / 3),
        ("in times two clock readings", ours.ns_per_call / floor_ns, theirs.ns_per_call / floor_ns, 1.25),
        ("ns per call in two threads", ours_in_two.ns_per_call, theirs_in_two.ns_per_call, None),
        ("seconds for the whole command", ours.command_s, theirs.command_s, theirs.command_s),
        ("bytes per call on disk", ours.bytes_per_call, theirs.bytes_per_call, 8),
        ("seconds for the report", ours.report_s, theirs.report_s, theirs.report_s / 5),
        ("MB resident in the program", ours.resident_mb, theirs.resident_mb, None),
        ("the same, ten times as long", longer.resident_mb, float("nan"), ours.resident_mb * 1.05),
    ]
    print(f"{f'{CALLS:,} calls, {rounds} rounds':32}{'longpole':>10}{'uftrace':>10}{'target':>10}")
    for title, our_figure, their_figure, target in rows:
        verdict = "" if target is None else f"{target:10.2f}  {'met' if our_figure <= target else 'MISSED'}"
        print(f"{title:32}{our_figure:10.2f}{their_figure:10.2f}{verdict}".replace("nan", "   "))
    return all(target is None or figure <= target for _, figure, _, target in rows)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 7, Path(scratch)))
