"""What the default recording and sampling add to a program, and how right the sampled shares are.

usage: overhead.py LONGPOLE [ROUNDS]
Times are those of the whole command, longpole's start and sealing included, without and with the summary. The runs take
turns, and each figure is the median of their ratios. Exits with 1 if the recording misses a target.
"""

import json
import random
import statistics
import sys
import tempfile
from pathlib import Path

from common import HERE, LAUNCHERS, build, measured, show

SHARES = {"sixty": 60, "thirty": 30, "ten": 10}


def write_text(path: Path) -> None:
    chance = random.Random(1)
    words = ["".join(chance.choices("etaoinshrdlucmfw", k=chance.randint(2, 10))) for _ in range(50_000)]
    with path.open("w") as file:
        for _ in range(100):
            file.write(" ".join(chance.choices(words, k=100_000)))


def main(longpole: str, rounds: int, folder: Path) -> bool:
    output, recording = folder / "output", str(folder / "run.longpole")

    def overhead(title: str, flags: list[str], command: list[str], most: float) -> bool:
        traced = [longpole, "trace", "--force", "--recording", recording, *flags, "--", *command]
        commands = [command, [*traced[:2], "--quiet", *traced[2:]], traced]
        times: list[list[float]] = [[] for _ in commands]
        for number in range(rounds * len(commands)):
            turn = (number + number // len(commands)) % len(commands)
            times[turn].append(measured(commands[turn], output)[0])
        added = [sorted(after / before - 1 for before, after in zip(times[0], runs, strict=True)) for runs in times[1:]]
        figures = "".join(f"{statistics.median(one):+8.1%} ({one[0]:+5.1%} to {one[-1]:+5.1%})" for one in added)
        return show(f"{title:34}{statistics.median(times[0]):6.2f} s{figures}", statistics.median(added[0]) < most)

    print(f"{'':34}{'untraced':>8}{'recorded':>25}{'and summarised':>25}")
    write_text(folder / "text")
    results = [overhead("zstd -T2", [], ["zstd", "-T2", "-9", "-qf", str(folder / "text"), "-o", "/dev/null"], 0.02)]
    for mpi, launcher in LAUNCHERS.items():
        program = build(f"mpicc.{mpi}", HERE / "messages.c", folder)
        results.append(overhead(f"40,000 messages, {mpi}", [], [*launcher, program], 0.05))
    split = build("gcc -fomit-frame-pointer", HERE.parent / "crates/longpole/tests/programs/split.c", folder)
    results.append(overhead("Sampling at 1 kHz", ["--sample", "1000"], [split], 0.03))

    measured([longpole, "path", recording, "--format", "json"], output)
    path = json.loads(output.read_text())
    for name, share in SHARES.items():
        found = (
            sum(entry["on_path_ns"] for entry in path["entries"] if entry["name"] == name) * 100 / path["elapsed_ns"]
        )
        results.append(show(f"{f'Share of a function with {share}%':34}{found:6.1f} %", abs(found - share) <= 3))
    return all(results)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 9, Path(scratch)))
