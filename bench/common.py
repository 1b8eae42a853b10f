"""What the benchmarks share."""

import os
import subprocess
import sys
import time
from pathlib import Path

HERE = Path(__file__).parent
TOOLS = Path(os.environ.get("LONGPOLE_TEST_TOOLS", HERE.parent / "target/test-tools"))
# Two ranks on this host, for each MPI's suffix.
LAUNCHERS = {
    "openmpi": (
        "mpirun.openmpi --allow-run-as-root --oversubscribe --host localhost:2 --mca plm isolated --mca pml ob1 "
        "--mca btl self,vader --mca oob_tcp_if_include lo -np 2"
    ).split(),
    "mpich": "mpiexec.mpich -genv UCX_TLS self,sm -launcher fork -hosts 127.0.0.1 -localhost 127.0.0.1 -np 2".split(),
}


def measured(command: list[str], output: Path) -> tuple[float, int]:
    """Returns the seconds and the most bytes resident."""
    began = time.perf_counter()
    with output.open("wb") as file, subprocess.Popen(command, stdout=file, stderr=subprocess.DEVNULL) as process:
        _, status, usage = os.wait4(process.pid, 0)
    if status:
        sys.exit(f"{' '.join(command)} failed")
    return time.perf_counter() - began, usage.ru_maxrss * 1024


def show(line: str, is_met: bool) -> bool:
    print(f"{line}  {'met' if is_met else 'MISSED'}", flush=True)
    return is_met


def build(compiler: str, source: Path, folder: Path) -> str:
    """`compiler` may have flags. Returns the program."""
    program = str(folder / source.stem)
    subprocess.run([*compiler.split(), "-O2", str(source), "-o", program], check=True)
    return program


def python_with_library(folder: Path) -> str:
    """Debian's own python3 has libpython linked in statically."""
    (folder / "main.c").write_text(
        "int Py_BytesMain(int, char **); int main(int c, char **v) { return Py_BytesMain(c, v); }"
    )
    line = "gcc main.c -o python $(x86_64-linux-gnu-python3-config --embed --ldflags)"
    subprocess.run(line, shell=True, cwd=folder, check=True)
    return str(folder / "python")
