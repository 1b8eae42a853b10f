"""`view` on two recordings of 100 million spans: CPython with all of libpython traced, and four threads of tiny calls.

usage: view.py LONGPOLE [ROUNDS [FOLDER]]. Recordings that are in FOLDER are used again.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, TOOLS, build, python_with_library, show

SPANS = 100_000_000


def spans_of(longpole: str, recording: Path) -> int:
    report = json.loads(subprocess.check_output([longpole, "report", str(recording), "--format", "json"]))
    return sum(domain["calls"] for domain in report["domains"])


def record(longpole: str, folder: Path) -> list[Path]:
    def trace(recording: Path, *words: str) -> None:
        command = [longpole, "trace", "-q", "--function-trace", "-o", str(recording), *words]
        subprocess.run(command, check=True, stdout=subprocess.DEVNULL)

    small, python, calls = (folder / f"{name}.longpole" for name in ("small", "python", "calls"))
    if not python.exists():
        script = ["--module-include", "libpython", "--", python_with_library(folder), str(HERE / "script.py")]
        trace(small, *script, "40")
        trace(python, *script, str(round(44 * SPANS / spans_of(longpole, small))))
    if not calls.exists():
        trace(calls, "--", build("gcc -pthread", HERE / "calls.c", folder), str(SPANS), "4")
    return [python, calls]


def measure(longpole: str, recording: Path, rounds: int) -> bool:
    with tempfile.TemporaryDirectory() as cache:
        environment = os.environ | {"XDG_CACHE_HOME": cache, "NODE_PATH": str(TOOLS / "node_modules")}
        command = ["node", str(HERE / "view.js"), longpole, str(recording)]
        runs = [json.loads(subprocess.check_output(command, env=environment, timeout=300)) for _ in range(1 + rounds)]
    first, later = runs[0], {key: statistics.median(run[key] for run in runs[1:]) for key in runs[0]}
    print(f"{recording.name}: {spans_of(longpole, recording):,} spans")
    print(f"  all of the overview: {first['overview_s']:.1f} s at first, {later['overview_s']:.1f} s later")
    print(f"  pans and zooms while the path is being found: {first['early_p95_ms']:.0f} ms at the 95th percentile")
    p95, median, server, page = (max(first[key], later[key]) for key in ("p95_ms", "median_ms", "server_mb", "page_mb"))
    results = [
        show(f"  the timeline's first paint: {first['paint_s']:.1f} s at first", first["paint_s"] <= 10),
        show(f"  and {later['paint_s']:.2f} s later", later["paint_s"] <= 2),
        show(f"  pans and zooms: {median:.0f} ms in the median, {p95:.0f} ms at the 95th percentile", p95 <= 100),
        show(f"  the server's peak: {server:.0f} MB", server < 2000),
        show(f"  the page's peak: {page:.0f} MB", page < 300),
    ]
    return all(results)


def main() -> None:
    longpole = str(Path(sys.argv[1]).resolve())
    with tempfile.TemporaryDirectory() as scratch:
        recordings = record(longpole, Path(sys.argv[3] if sys.argv[3:] else scratch).resolve())
        results = [measure(longpole, recording, int(sys.argv[2]) if sys.argv[2:] else 1) for recording in recordings]
    sys.exit(not all(results))


main()
