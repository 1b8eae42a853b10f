"""CPython with all of libpython traced under a budget, and `--python` beside VizTracer and torch.profiler.

usage: python.py LONGPOLE [ROUNDS [PYTHON]]. With a PYTHON that has PyTorch, only that is measured.
"""

import json
import os
import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, TOOLS, measured, python_with_library, show

SCRIPT = str(HERE / "script.py")


def medians(commands: list[list[str]], rounds: int, folder: Path) -> list[float]:
    """The commands take turns."""
    times = [[measured(command, folder / "output")[0] for command in commands] for _ in range(rounds)]
    return [statistics.median(column) for column in zip(*times, strict=True)]


def budget(trace: list[str], rounds: int, folder: Path) -> bool:
    python = python_with_library(folder)
    traced = [*trace, "--module-include", "libpython", "--overhead", "10", "--"]
    cold, _ = measured([*traced, python, "-c", ""], folder / "output")
    bare, warm = medians([[python, "-c", ""], [*traced, python, "-c", ""]], 5, folder)
    print(f"an empty script: {bare:.2f} s untraced, {warm:.2f} s traced, {cold:.2f} s with no cached plan")
    size = round(100 * 12 / measured([python, SCRIPT, "100"], folder / "output")[0])
    script = [python, SCRIPT, str(size)]
    plain, ours = medians([script, [*traced, *script]], rounds, folder)
    report = json.loads(subprocess.check_output([trace[0], "report", trace[-1], "--format", "json"]))
    calls = next(domain["calls"] for domain in report["domains"] if domain["domain"] == "FUNCTION")
    facts = f"{calls:,} calls kept, {len(report['muted_functions'])} functions muted"
    return show(
        f"--overhead 10: {plain:.2f} s untraced, {ours:.2f} s traced, {ours / plain:.3f} times; {facts}",
        ours <= 1.25 * plain,
    )


def beside_viztracer(python: Path, trace: list[str], rounds: int, folder: Path) -> bool:
    script = [str(python), SCRIPT, "100"]
    # It keeps only the last million calls unless it is told, and would record built-in functions too.
    peer = [str(python), "-m", "viztracer", "--quiet", "--ignore_c_function", "-o", str(folder / "peer.json")]
    whole, little = ([*peer, "--tracer_entries", entries, *script[1:]] for entries in ("4000000", "1000"))
    plain, ours, theirs, unsaved = medians([script, [*trace, "--python", "--", *script], whole, little], rounds, folder)
    version = subprocess.check_output([python, "--version"], text=True).strip()
    line = f"{version}: {plain:.2f} s untraced; we add {ours - plain:.2f} s, VizTracer {theirs - plain:.2f} s"
    return show(f"{line}, or {unsaved - plain:.2f} s if it keeps only 1,000 calls", ours <= theirs)


def beside_torch_profiler(python: str, trace: list[str], rounds: int) -> bool:
    script = [python, str(HERE / "training_step.py"), "--steps", "60"]
    commands = [script, [*trace, "--quiet", "--python", "--", *script], [*script, "--with-stacks"]]
    times = [[float(subprocess.check_output(command)) for command in commands] for _ in range(rounds)]
    plain, ours, theirs = (statistics.median(column) for column in zip(*times, strict=True))
    return show(
        f"a training step: {plain:.2f} ms; we add {ours - plain:.2f} ms, torch.profiler {theirs - plain:.2f} ms",
        ours < theirs,
    )


def main() -> None:
    rounds = int(sys.argv[2]) if len(sys.argv) > 2 else 3
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        os.environ["XDG_CACHE_HOME"] = name
        trace = [sys.argv[1], "trace", "--force", "--recording", str(folder / "run.longpole")]
        met = [beside_torch_profiler(sys.argv[3] if sys.argv[3:] else str(TOOLS / "torch/bin/python"), trace, rounds)]
        if not sys.argv[3:]:
            met += [budget(trace, rounds, folder)]
            met += [
                beside_viztracer(TOOLS / kind / "bin/python", trace, rounds, folder) for kind in ("python", "torch")
            ]
    sys.exit(not all(met))


if __name__ == "__main__":
    main()
