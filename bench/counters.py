"""`longpole profile` on an NVIDIA GPU: against known work, Nsight Compute, and what the vendor's own kernels reach.

Needs nvcc, ncu and PyTorch. The GPU's clocks are left alone.
"""

import argparse
import csv
import io
import json
import re
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

from common import HERE, build, measured, show

NCU = ["ncu", "--clock-control", "none", "--cache-control", "none"]
TRAINING = [sys.executable, str(HERE / "training_step.py"), "--steps", "20"]
# The warm-up's and those above.
TRAINING_STEPS = 50
TIMED_LAUNCHES = 30
GIB = 1 << 30
# What examples/kernels.cu states: each kernel's bound, and figures for a launch.
KNOWN: dict[str, tuple[str, dict[str, int]]] = {
    "copy": ("memory", {"dram_read_bytes": 2 * GIB, "dram_write_bytes": 2 * GIB}),
    "strided": ("memory", {"dram_read_bytes": 2 * GIB, "sectors_per_load": 32}),
    "fma_loop": ("compute", {"f32_operations": 2 << 34}),
    "bank_conflicts": ("lds_conflicts", {"lds_loads": 1 << 23, "lds_conflicts": 31 << 23}),
    "gemm": ("compute", {"f32_operations": 2 * 4096**3}),
}
# These follow from time, or from the order in which warps happen to run. The others are counts.
RATE = re.compile(r"pct|cycles|duration|stalled|warps_active|lookup_hit")


def output_of(command: list[str]) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True).stdout


def rows_of(path: Path) -> list[dict[str, str]]:
    return list(csv.DictReader(io.StringIO(path.read_text())))


def check_known(longpole: str, workload: Path) -> bool:
    analyze = [longpole, "analyze", "-p", str(workload), "--format", "json"]
    results = []
    for verdict in json.loads(output_of(analyze))["workloads"][0]["verdicts"]:
        kernel = verdict["name"].split("(")[0]
        bound, figures = KNOWN[kernel]
        results.append(show(f"{kernel}: {verdict['title']}", verdict["bound"] == bound))
        tables = json.loads(output_of([*analyze, "-k", str(verdict["kernel"])]))["tables"]
        found = {row.get("name"): row["values"].get("Avg") for table in tables for row in table["rows"]}
        for name, expected in figures.items():
            error = found[name] / expected - 1
            results.append(show(f"  {name} {found[name]:.0f}, {error:+.2%}", abs(error) <= 0.02))
    return len(results) == sum(1 + len(figures) for _, figures in KNOWN.values()) and all(results)


def check_against_ncu(workload: Path, program: str) -> bool:
    """Compares each kernel's second launch. A counter agrees if it does in every kernel that gives it work."""
    ours = rows_of(workload / "pmc_perf.csv")[len(KNOWN) : 2 * len(KNOWN)]
    counters = [title for title in ours[0] if "__" in title]
    command = [*NCU, "--csv", "--page", "raw", "--print-units", "base", "--metrics", ",".join(counters)]
    printed = output_of([*command, "-s", str(len(KNOWN)), "-c", str(len(KNOWN)), program])
    # The first row holds the units.
    theirs = list(csv.DictReader(line for line in printed.splitlines() if line.startswith('"')))[1:]
    agreeing = compared = 0
    for counter in counters:
        pairs = [(float(a[counter]), float(b[counter].replace(",", ""))) for a, b in zip(ours, theirs, strict=True)]
        largest = max(other for _, other in pairs)
        errors = [abs(own / other - 1) for own, other in pairs if other > largest / 10]
        if errors:
            compared += 1
            if max(errors) <= (0.1 if RATE.search(counter) else 0.01):
                agreeing += 1
            else:
                print(f"  {counter} differs by {max(errors):.1%}")
    return show(f"{agreeing} of {compared} counters that are not 0 agree with ncu", agreeing >= 30)


def check_ceilings(workload: Path) -> bool:
    import torch

    def best_nanoseconds(work: Callable[[], object]) -> float:
        def once() -> float:
            began = time.perf_counter()
            for _ in range(3):
                work()
            torch.cuda.synchronize()
            return (time.perf_counter() - began) * 1e9 / 3

        return min(once() for _ in range(4))

    def gemm(kind: torch.dtype, allows_tf32: bool = False) -> float:
        torch.backends.cuda.matmul.allow_tf32 = allows_tf32
        matrix = torch.ones(8192, 8192, dtype=kind, device="cuda")
        return 2 * 8192**3 / best_nanoseconds(lambda: matrix @ matrix)

    to, source = torch.zeros(2, 2 * GIB, dtype=torch.uint8, device="cuda")
    reached = {
        "HBMBw": 4 * GIB / best_nanoseconds(lambda: to.copy_(source)),
        "FP32Flops": gemm(torch.float32),
        "MFMATF32Flops": gemm(torch.float32, allows_tf32=True),
        "MFMAF64Flops": gemm(torch.float64),
        "MFMAF16Flops": gemm(torch.float16),
        "MFMABF16Flops": gemm(torch.bfloat16),
    }
    ceilings = {title: float(cell) for title, cell in rows_of(workload / "roofline.csv")[0].items()}
    shares = {column: ceilings.get(column, 0) / rate for column, rate in reached.items()}
    lines = [
        show(f"{column} {ceilings.get(column, 0):.0f}, {share:.0%} of the vendor's", share >= 0.9)
        for column, share in shares.items()
    ]
    return all(lines)


def check_critical(longpole: str, folder: Path) -> bool:
    log, workload = folder / "output", folder / "training"
    ours, _ = measured([longpole, "profile", "--critical", "5", "-p", str(workload), "--", *TRAINING], log)
    print(log.read_text())
    report = json.loads(output_of([longpole, "report", str(workload / "trace.longpole"), "--format", "json"]))
    launches = sum(domain["calls"] for domain in report["domains"] if domain["domain"] == "KERNEL_DISPATCH")
    step = launches // TRAINING_STEPS

    def ncu(flags: list[str]) -> float:
        return measured([*NCU, "--set", "full", *flags, *TRAINING], log)[0]

    one, many = (ncu(["-s", str(2 * step), "-c", str(count)]) for count in (1, 1 + TIMED_LAUNCHES))
    whole = one + (many - one) / TIMED_LAUNCHES * (step - 1)
    print(f"ncu --set full over a step's {step} launches: {whole:.0f} s, scaled from {TIMED_LAUNCHES} launches")
    counted = [row["Kernel_Name"] for row in rows_of(workload / "pmc_perf.csv")]
    # The two tools spell template arguments differently, so ncu gets the functions' names and as many launches.
    functions = {re.split("[<(]", name.replace("(anonymous namespace)", ""))[0] for name in counted}
    names = "|".join(re.escape(re.split("::| ", function)[-1]) for function in functions)
    filtered = ncu(["-k", f"regex:^({names})$", "-c", str(len(counted))])
    print(f"ncu on {len(counted)} launches of the same functions: {filtered:.0f} s, {filtered / ours:.1f} times ours")
    return show(f"profile --critical 5: {ours:.1f} s, {whole / ours:.1f} times sooner", whole >= 10 * ours)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("longpole")
    parser.add_argument("part", choices=["kernels", "training"], help="each takes some minutes")
    parser.add_argument("--keep", type=Path, help="the folder for the workload of examples/kernels.cu")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        if options.part == "training":
            results = [check_critical(options.longpole, folder)]
        else:
            program = build("nvcc -arch=native", HERE.parent / "examples/kernels.cu", folder)
            workload = (options.keep or folder / "workload").absolute()
            command = [options.longpole, "profile", "-p", str(workload), "--", "./kernels"]
            subprocess.run(command, check=True, cwd=folder, executable=Path(options.longpole).absolute())
            results = [
                check_known(options.longpole, workload),
                check_against_ncu(workload, program),
                check_ceilings(workload),
            ]
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
