"""Reading against decompression alone: gzipped traces beside gzip and zlib, and a recording beside Arrow.

usage: unpacking.py LONGPOLE [ROUNDS]
Every figure is a median of wall-clock times, with the file in the page cache. Exits with 1 if a target is missed.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, TOOLS, build, measured, show
from formats import SAMPLES, write

CALLS = 100_000_000
INFLATE = """import gzip, sys
with gzip.open(sys.argv[1]) as file:
    while file.read(1 << 20): pass"""
# The columns that `report` reads.
DECODE = """import pathlib, sys, pyarrow.parquet
columns = ["end_ns", "duration_ns", "self_ns", "lane", "name", "depth", "flags"]
for path in pathlib.Path(sys.argv[1], "spans").glob("*/*.parquet"):
    for _ in pyarrow.parquet.ParquetFile(path).iter_batches(columns=columns): pass"""


def main(longpole: str, rounds: int, folder: Path) -> bool:
    def compare(title: str, path: Path, peers: dict[str, list[str]]) -> bool:
        commands = [[longpole, "report", "--format=json"], *peers.values()]
        runs = [[measured([*command, str(path)], folder / "output")[0] for command in commands] for _ in range(rounds)]
        ours, *theirs = map(statistics.median, zip(*runs, strict=True))
        others = ", ".join(f"{name} {seconds:.2f} s" for name, seconds in zip(peers, theirs, strict=True))
        return show(f"{title:32}{ours:5.2f} s; {others}", ours <= min(theirs))

    met = []
    for sample in SAMPLES:
        write(sample, folder / "trace")
        subprocess.run(["gzip", "--force", folder / "trace"], check=True)
        peers = {"gzip": ["gzip", "--test"], "zlib": [sys.executable, "-c", INFLATE]}
        met.append(compare(sample.title, folder / "trace.gz", peers))

    recording, calls = folder / "run.longpole", build("cc -pthread", HERE / "calls.c", folder)
    trace = [longpole, "trace", "--quiet", "--function-trace", "--recording", str(recording)]
    measured([*trace, "--", calls, str(CALLS)], folder / "output")
    return all([*met, compare("A recording", recording, {"Arrow": [str(TOOLS / "python/bin/python"), "-c", DECODE]})])


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        sys.exit(not main(sys.argv[1], int(sys.argv[2]) if sys.argv[2:] else 3, Path(scratch)))
