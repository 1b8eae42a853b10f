"""What the default recording and sampling add to a program, and how right the sampled shares are.

usage: overhead.py LONGPOLE [ROUNDS]
Times are those of the whole command, longpole's start and sealing included. Traced and untraced runs alternate, and
each figure is the median of their ratios. Exits with 1 if a target is missed.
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
        pairs = []
        for number in range(rounds):
            order = [command, traced] if number % 2 else [traced, command]
            times = [measured(one, output)[0] for one in order]
            pairs.append(times if number % 2 else times[::-1])
        added = sorted(after / before - 1 for before, after in pairs)
        median, untraced = statistics.median(added), statistics.median(before for before, _ in pairs)
        return show(f"{title:34}{untraced:6.2f} s{median:+7.1%} ({added[0]:+.1%} to {added[-1]:+.1%})", median < most)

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
