"""Makes a fuzzer's first inputs. usage: fuzz_seeds.py LONGPOLE TARGET FOLDER

With LONGPOLE_TEST_DATA set, the starts of other tools' real files are among them.
"""

import gzip
import os
import sqlite3
import struct
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import closing, suppress
from pathlib import Path

ROOT = Path(__file__).parent.parent
TESTS = ROOT / "crates/longpole/tests"
DATA = Path(os.environ.get("LONGPOLE_TEST_DATA", "/nonexistent"))
MOST_BYTES = 200_000
PANEL = """Panel Config:
  id: 3000
  title: Mine
  data source:
  - metric_table:
      id: 3001
      title: Traffic
      header: {metric: Metric, avg: Avg, unit: Unit}
      metric:
        Requests:
          avg: AVG(TCC_REQ_sum / $denom if (SQ_WAVES != 0) else None)
          unit: (Req + $normUnit)
"""
WORKLOAD = {
    "sysinfo.csv": b"gpu_model,gpu_arch,cu_per_gpu,max_sclk,total_l2_chan,wave_size\nMI200,gfx90a,104,1700,2,64\n",
    "pmc_perf.csv": b"Dispatch_ID,Kernel_Name,Start_Timestamp,End_Timestamp,SQ_WAVES,TCC_REQ_sum,TCC_HIT[0]\n"
    b"0,a,100,900,4,80,1\n1,b,1000,1900,0,70,2\n",
}


def packed(files: dict[str, bytes]) -> bytes:
    """As crates/longpole/src/fuzzing.rs unpacks them."""
    return b"".join(b"\n=== file %s\n%s" % (name.encode(), contents) for name, contents in files.items())


def small_database(contents: bytes) -> bytes:
    with tempfile.NamedTemporaryFile() as file, closing(sqlite3.connect(file.name, isolation_level=None)) as database:
        Path(file.name).write_bytes(contents)
        database.executescript("pragma journal_mode = off; pragma page_size = 512")
        for kind, name in database.execute("select type, name from sqlite_master where sql not null").fetchall():
            later = f'rowid not in (select rowid from "{name}" limit 12)'
            with suppress(sqlite3.Error):
                database.execute(f'delete from "{name}" where {later}' if kind == "table" else f'drop {kind} "{name}"')
        database.execute("vacuum")
        return Path(file.name).read_bytes()


def files_in(folder: Path, most_lines: int | None = None) -> dict[str, bytes]:
    def start_of(path: Path) -> bytes:
        contents = gzip.decompress(path.read_bytes()) if path.suffix == ".gz" else path.read_bytes()
        if contents.startswith(b"SQLite"):
            return small_database(contents)
        if most_lines is None:
            return contents
        is_csv = ".csv" in path.suffixes
        return b"".join(contents.splitlines(keepends=True)[:most_lines]) if is_csv else contents[:16_000]

    paths = (path for path in sorted(folder.rglob("*")) if path.is_file() and path.suffix != ".md")
    return {str(path.relative_to(folder)).removesuffix(".gz"): start_of(path) for path in paths}


def traces(longpole: str, scratch: Path) -> Iterator[bytes]:
    for recording in sorted(TESTS.glob("fixtures/*.longpole")):
        yield packed(files_in(recording))
    for name in "cuda-nccl", "dependencies":
        for kind in "csv", "json", "pftrace", "otf2", "rocpd", "chrome":
            folder, recording = scratch / name / kind, TESTS / f"fixtures/v1-{name}.longpole"
            subprocess.run([longpole, "export", recording, "-f", kind, "-d", folder], check=True, capture_output=True)
            yield packed(files_in(folder, 12 if kind == "csv" else None))
    for folder in sorted(DATA.glob("traces/*/")):
        files = files_in(folder, 8)
        yield packed(files)
        yield from (packed({name: contents}) for name, contents in files.items())


def workloads(_longpole: str, _scratch: Path) -> Iterator[bytes]:
    yield packed(WORKLOAD)
    for folder in sorted([*DATA.glob("workloads/*/"), *DATA.glob("traces/*counters*/")]):
        yield packed({name: text for name, text in files_in(folder, 4).items() if "perfmon" not in name})


def formulas(_longpole: str, _scratch: Path) -> Iterator[bytes]:
    yield packed(WORKLOAD | {"3000_mine.yaml": PANEL.encode()})
    for path in sorted(ROOT.glob("crates/longpole-metrics/catalog/amd/*.metrics")):
        start = b"".join(path.read_bytes().splitlines(keepends=True)[:40])
        yield packed(WORKLOAD | {"mine.metrics": start})


def job_files(_longpole: str, _scratch: Path) -> Iterator[bytes]:
    yield b"\0pmc: SQ_WAVES GRBM_COUNT:device=0\nrange: 1\n# a comment\npmc: TCC_HIT[0]\n"
    yield b"\1" + (ROOT / "docs/rocprofv3.md").read_bytes().split(b"```yaml\n")[1].split(b"```")[0]
    yield b"\1shared: &a {stats: true}\njobs:\n- <<: *a\n  collection_period: ['1:2:3']\n  output_file: '%pid%/x'\n"
    yield b'\2{"jobs": [{"kernel_trace": true, "summary_groups": ["a|b"], "pc_sampling_interval": 1}]}'


def elf(_longpole: str, scratch: Path) -> Iterator[bytes]:
    programs = TESTS / "programs"
    for line in (
        f"gcc -O2 -g {programs}/loops.c",
        f"gcc -O2 -s -no-pie {programs}/jumps.c",
        f"gcc -O2 -shared -fPIC {programs}/library.c",
        f"g++ -O2 {programs}/exceptions.cpp",
        f"g++ -O2 {programs}/entries.cpp {programs}/entries.s",
    ):
        subprocess.run([*line.split(), "-Wl,-z,noseparate-code", "-o", scratch / "file"], check=True)
        yield (scratch / "file").read_bytes()
    yield (programs / "amd/kernels.hsaco").read_bytes()


def spool(_longpole: str, _scratch: Path) -> Iterator[bytes]:
    """A thread starts, or the GPUs' stream does. Then come two messages of one kind, and a call of each kind."""
    end, fields = b"\xfe\xed", struct.pack("<Q", 1000) + bytes(120)
    calls = b"".join(struct.pack("<QQ", 2000 + kind, 900 << 28 | 8 | kind) for kind in (1, 2, 3, 4))
    for stream, first in (0, 5), (2, 32):
        for kind in range(128):
            messages = (bytes([stream, each]) + fields for each in (first, kind, kind))
            yield end.join([*messages, bytes([0x30 | stream]) + calls])


if __name__ == "__main__":
    longpole, target, name = sys.argv[1:]
    makers = {maker.__name__: maker for maker in (traces, workloads, formulas, job_files, elf, spool)}
    with tempfile.TemporaryDirectory() as scratch:
        seeds = [seed for seed in makers[target](longpole, Path(scratch)) if len(seed) <= MOST_BYTES]
    Path(name).mkdir(parents=True)
    for number, seed in enumerate(seeds):
        Path(name, f"seed-{number}").write_bytes(seed)
