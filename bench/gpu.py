"""What tracing adds to a launch-bound training step: longpole's default against Nsight Systems.

usage: gpu.py LONGPOLE NSYS [ROUNDS]
Needs an NVIDIA GPU and PyTorch. The runs alternate, since the untraced step itself drifts.
"""

import statistics
import subprocess
import sys
import tempfile
from pathlib import Path

STEP = [sys.executable, str(Path(__file__).with_name("training_step.py")), "--steps", "100"]


def milliseconds(prefix: list[str]) -> float:
    output = subprocess.run(prefix + STEP, check=True, capture_output=True, text=True).stdout
    return next(float(line) for line in output.splitlines() if line.replace(".", "", 1).isdigit())


def main(longpole: str, nsys: str, rounds: str = "10") -> None:
    with tempfile.TemporaryDirectory() as folder:
        # Nsight Systems at its cheapest: CUDA only, with no sampling and no context switches.
        nsys_options = ["-t", "cuda", "-s", "none", "--cpuctxsw=none", "-f", "true", "-o", f"{folder}/nsys"]
        prefixes = {
            "untraced": [],
            "longpole": [longpole, "trace", "--force", "-d", folder, "-o", "run", "--"],
            "Nsight Systems": [nsys, "profile", *nsys_options],
        }
        times: dict[str, list[float]] = {name: [] for name in prefixes}
        for number in range(int(rounds)):
            names = list(prefixes)
            for name in names[number % 3 :] + names[: number % 3]:
                times[name].append(milliseconds(prefixes[name]))
            print(*(f"{name} {runs[-1]:.2f}" for name, runs in times.items()), sep=", ", file=sys.stderr, flush=True)

    medians = {name: statistics.median(runs) for name, runs in times.items()}
    added = {name: median - medians["untraced"] for name, median in medians.items()}
    for name, runs in times.items():
        print(
            f"{name:15} {medians[name]:6.2f} ms a step ({min(runs):.2f} to {max(runs):.2f}), adds {added[name]:5.2f} ms"
        )
    print(f"longpole adds {added['longpole'] / added['Nsight Systems']:.2f} times what Nsight Systems adds")


if __name__ == "__main__":
    main(*sys.argv[1:])
