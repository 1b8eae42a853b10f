"""What tracing adds to launch-bound programs, against a CUPTI client that keeps nothing and against Nsight Systems.

Needs an NVIDIA GPU, nvcc and PyTorch. Each way of running has its processes, which all stay alive and take turns,
since the untraced program itself drifts.
"""

import argparse
import json
import shutil
import socket
import statistics
import subprocess
import sys
import tempfile
from contextlib import ExitStack
from pathlib import Path

from common import HERE, build, show

PATIENCE_SECONDS = 120
WARM_UP_STEPS = 20
EVERY_CALL = "--hip-runtime-trace --hsa-core-trace --kernel-trace --memory-copy-trace --memory-allocation-trace"


def build_bare_client(folder: Path) -> str:
    toolkit = Path(shutil.which("nvcc") or sys.exit("nvcc is needed")).resolve().parent.parent
    command = ["gcc", "-O2", "-shared", "-fPIC", str(HERE / "bare_cupti.c"), "-o", f"{folder}/bare.so", "-lcupti"]
    for root in toolkit / "extras/CUPTI", toolkit:
        command += [f"-I{root}/include", f"-L{root}/lib64", f"-Wl,-rpath,{root}/lib64"]
    subprocess.run(command, check=True)
    return f"{folder}/bare.so"


def ways(longpole: str, nsys: str, bare: str, output: str) -> dict[str, list[str]]:
    def trace(flags: str, name: str) -> list[str]:
        return [longpole, "trace", "--recording", f"{output}-{name}.longpole", *flags.split(), "--"]

    return {
        "untraced": [],
        "longpole": trace("", "default"),
        "bare client": ["env", f"CUDA_INJECTION64_PATH={bare}"],
        "longpole, every call": trace(EVERY_CALL, "calls"),
        # At its cheapest: CUDA only, with no sampling and no context switches.
        "Nsight Systems": [nsys, "profile", "-t", "cuda", "-s", "none", "--cpuctxsw=none", "-o", f"{output}-nsys"],
    }


class Server:
    """A running program, which takes as many steps as it is told to."""

    def __init__(self, command: list[str], address: str, stack: ExitStack) -> None:
        self.listener = stack.enter_context(socket.socket(socket.AF_UNIX))
        self.listener.settimeout(PATIENCE_SECONDS)
        self.listener.bind(address)
        self.listener.listen()
        log = stack.enter_context(open(f"{address}.log", "w"))
        self.process = subprocess.Popen([*command, "--serve", address], stdout=log, stderr=log)

    def connect(self, stack: ExitStack) -> None:
        self.connection = stack.enter_context(self.listener.accept()[0])
        self.connection.settimeout(PATIENCE_SECONDS)
        self.answers = stack.enter_context(self.connection.makefile())

    def order(self, steps: int) -> None:
        self.connection.sendall(f"{steps}\n".encode())

    def milliseconds_per_step(self) -> float:
        return float(self.answers.readline())


def measure(program: list[str], name: str, bare: str, folder: Path, options: argparse.Namespace) -> bool:
    servers: list[tuple[str, Server]] = []
    with ExitStack() as stack:
        for copy in range(options.copies):
            for way, prefix in ways(options.longpole, options.nsys, bare, f"{folder}/{name}{copy}").items():
                servers.append((way, Server(prefix + program, f"{folder}/{name}-{len(servers)}", stack)))
        for _, server in servers:
            server.connect(stack)
            server.order(WARM_UP_STEPS)
        for _, server in servers:
            server.milliseconds_per_step()
        times: dict[str, list[float]] = {way: [] for way, _ in servers}
        for _ in range(options.rounds):
            for way, server in servers:
                server.order(options.steps)
                times[way].append(server.milliseconds_per_step())

    medians = {way: statistics.median(runs) for way, runs in times.items()}
    added = {way: median - medians["untraced"] for way, median in medians.items()}
    print(f"{name}, in ms a step")
    for way, runs in times.items():
        print(f"  {way:21} {medians[way]:6.2f} ({min(runs):.2f} to {max(runs):.2f}), adds {added[way]:5.2f}")
    print(
        f"  by default, longpole adds {added['longpole'] / added['Nsight Systems']:.2f} times what Nsight Systems adds"
    )
    ratio = added["longpole, every call"] / added["bare client"]
    is_met = show(
        f"  with every call, {ratio:.2f} times what the bare client adds", added["bare client"] > 0 and ratio <= 1.25
    )

    for _, server in servers:
        server.process.wait(PATIENCE_SECONDS)
    command = [options.longpole, "report", f"{folder}/{name}0-calls.longpole", "--format", "json"]
    report = json.loads(subprocess.run(command, check=True, capture_output=True).stdout)
    calls = sum(domain["calls"] for domain in report["domains"] if domain["domain"] == "CUDA_API")
    each = calls / (WARM_UP_STEPS + options.rounds * options.steps)
    is_whole = calls > 0 and report["health"]["dropped"] == 0
    return show(f"  {each:.0f} calls a step, {report['health']['dropped']} dropped", is_whole) and is_met


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("longpole")
    parser.add_argument("nsys")
    parser.add_argument("rounds", type=int, nargs="?", default=10)
    parser.add_argument("--steps", type=int, default=100, help="in each turn")
    parser.add_argument("--copies", type=int, default=2, help="processes for each way of running")
    options = parser.parse_args()
    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        bare = build_bare_client(folder)
        programs = {
            "training": [sys.executable, str(HERE / "training_step.py")],
            "launches": [build("nvcc -arch=native", HERE / "launches.cu", folder)],
        }
        try:
            results = [measure(program, name, bare, folder, options) for name, program in programs.items()]
        except (OSError, ValueError) as error:
            logs = "".join(log.read_text()[-1000:] for log in sorted(folder.glob("*.log")))
            sys.exit(f"{logs}a program did not answer: {error}")
    sys.exit(0 if all(results) else 1)


if __name__ == "__main__":
    main()
