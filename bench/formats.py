"""How fast traces are read on one core, in how much memory, and how fast Perfetto is written beside uftrace's JSON.

usage: formats.py LONGPOLE [ROUNDS]
Every figure is a median of wall-clock times, with the file in the page cache. Exits with 1 if a target is missed.
"""

import json
import os
import random
import statistics
import subprocess
import sys
import tempfile
from collections.abc import Callable
from dataclasses import dataclass
from pathlib import Path

from common import measured, show

FILE_BYTES = 1_000_000_000
CALLS = 10_000_000
HIP_CALLS = ["hipLaunchKernel", "hipMemcpyAsync", "hipGetLastError", "hipStreamSynchronize", "hipGetDevice"]
KERNELS = [f"void ops::kernel_{number}<float, {number}>(float*, float const*, int)" for number in range(200)]
CALL_COLUMNS = "Domain Function Process_Id Thread_Id Correlation_Id Start_Timestamp End_Timestamp"
ALLOCATION_COLUMNS = "Kind Operation Agent_Id Allocation_Size Address Correlation_Id Start_Timestamp End_Timestamp"
SAMPLE_COLUMNS = "Sample_Timestamp Exec_Mask Dispatch_Id Instruction Instruction_Comment Correlation_Id"
KERNEL_COLUMNS = (
    "Kind Agent_Id Queue_Id Stream_Id Thread_Id Dispatch_Id Kernel_Id Kernel_Name Correlation_Id Start_Timestamp "
    "End_Timestamp LDS_Block_Size Scratch_Size VGPR_Count Accum_VGPR_Count SGPR_Count Workgroup_Size_X "
    "Workgroup_Size_Y Workgroup_Size_Z Grid_Size_X Grid_Size_Y Grid_Size_Z"
)


@dataclass
class Sample:
    title: str
    head: str
    # Of a record's number, start and end.
    record: Callable[[int, int, int], str]
    separator: str
    tail: str


def csv_sample(title: str, columns: str, record: Callable[[int, int, int], str]) -> Sample:
    return Sample(title, ",".join(f'"{column}"' for column in columns.split()) + "\n", record, "\n", "\n")


def json_sample(title: str, key: str, record: Callable[[int, int, int], str]) -> Sample:
    kinds = [{"kind": "HIP_RUNTIME_API_EXT", "operations": HIP_CALLS}, {"kind": "KERNEL_DISPATCH", "operations": []}]
    process = {
        "metadata": {"pid": 3941019},
        "agents": [{"id": {"handle": 27434}, "type": 2, "node_id": 1, "logical_node_id": 1, "name": "gfx942"}],
        "counters": [],
        "strings": {"buffer_records": kinds},
        "kernel_symbols": [{"kernel_id": index, "formatted_kernel_name": name} for index, name in enumerate(KERNELS)],
        "buffer_records": {key: ["RECORDS"]},
    }
    head, tail = json.dumps({"rocprofiler-sdk-tool": [process]}, separators=(",", ":")).split('"RECORDS"')
    return Sample(title, head, record, ",", tail)


def call_row(n: int, start: int, end: int) -> str:
    return f'"HIP_RUNTIME_API_EXT","{HIP_CALLS[n % 5]}",3941019,{3941019 + n % 2},{n},{start},{end}'


def kernel_row(n: int, start: int, end: int) -> str:
    return (
        f'"KERNEL_DISPATCH","Agent 1",1,{n % 2},3941019,{n},{n % 200},"{KERNELS[n % 200]}",{n},{start},{end},'
        f"512,0,32,0,48,256,1,1,{256 * (n % 97 + 1)},1,1"
    )


def allocation_row(n: int, start: int, end: int) -> str:
    """Each buffer is freed fifty allocations later."""
    what, buffer = (f'ALLOCATE","Agent 1",{4096 + n % 999}', n) if n % 2 else ('FREE","",0', n - 101)
    address = 0x7F0000000000 + buffer % 5000 * 4096
    return f'"MEMORY_ALLOCATION","MEMORY_ALLOCATION_{what},"{address:#018x}",{n},{start},{end}'


def sample_row(n: int, start: int, _: int) -> str:
    return f'{start},4294967295,{n // 1000},"v_fmac_f32_e32 v{n % 50}, v2, v3","",{n // 1000}'


def call_object(n: int, start: int, end: int) -> str:
    return (
        f'{{"size":176,"kind":0,"operation":{n % 5},"correlation_id":{{"internal":{n},"external":0,"ancestor":0}},'
        f'"start_timestamp":{start},"end_timestamp":{end},"thread_id":3941019,"args":['
        f'{{"type":"Pv","name":"dst","value":"{0x7815B9400000 + n * 256:#x}"}},'
        f'{{"type":"m","name":"sizeBytes","value":"{n % 4096}"}},'
        '{"type":"13hipMemcpyKind","name":"kind","value":"HostToDevice"}],'
        '"retval":{"hipError_t_retval":0},"stream_id":{"handle":0}}'
    )


def kernel_object(n: int, start: int, end: int) -> str:
    return (
        f'{{"size":184,"kind":1,"operation":2,"thread_id":3941019,"correlation_id":{{"internal":{n},"external":0}},'
        f'"start_timestamp":{start},"end_timestamp":{end},"dispatch_info":{{"size":72,"agent_id":{{"handle":27434}},'
        f'"queue_id":{{"handle":1}},"kernel_id":{n % 199 + 1},"dispatch_id":{n},"private_segment_size":0,'
        '"group_segment_size":512,"workgroup_size":{"x":256,"y":1,"z":1},'
        f'"grid_size":{{"x":{256 * (n % 97 + 1)},"y":1,"z":1}}}},"stream_id":{{"handle":{n % 2}}}}}'
    )


def pytorch_event(n: int, start: int, end: int) -> str:
    times = f'"ts": {start // 1000}.{start % 1000:03}, "dur": {(end - start) / 1000:.3f}'
    if n % 2:
        return (
            f'  {{"ph": "X", "cat": "cpu_op", "name": "aten::op{n % 50}", "pid": 3941019, "tid": 3941019, {times},\n'
            f'    "args": {{"External id": {n}, "Record function id": 0, "Ev Idx": {n}}}}}'
        )
    return (
        f'  {{"ph": "X", "cat": "kernel", "name": "{KERNELS[n % 200]}", "pid": 0, "tid": 7, {times},\n'
        f'    "args": {{"External id": {n}, "device": 0, "stream": 7, "correlation": {n}, "registers per thread": 32, '
        f'"shared memory": 512, "grid": [{n % 97 + 1}, 1, 1], "block": [256, 1, 1]}}}}'
    )


SAMPLES = [
    csv_sample("CSV, HIP calls", CALL_COLUMNS, call_row),
    csv_sample("CSV, kernels", KERNEL_COLUMNS, kernel_row),
    csv_sample("CSV, allocations", ALLOCATION_COLUMNS, allocation_row),
    csv_sample("CSV, PC samples", SAMPLE_COLUMNS, sample_row),
    json_sample("JSON, HIP calls with arguments", "hip_api", call_object),
    json_sample("JSON, kernels", "kernel_dispatch", kernel_object),
    Sample("PyTorch JSON", '{"schemaVersion": 1, "traceEvents": [\n', pytorch_event, ",\n", "\n]}"),
]


def write(sample: Sample, path: Path) -> int:
    """Returns the number of records. They are out of order within each block, as rocprofv3's are."""
    generator, count = random.Random(1), 0
    with path.open("w") as file:
        file.write(sample.head)
        while file.tell() < FILE_BYTES:
            numbers = list(range(count + 1, count + 10_001))
            numbers.sort(key=lambda number: number + generator.randrange(8))
            starts = [89_665_227_251_187 + number * 5000 for number in numbers]
            records = map(sample.record, numbers, starts, (start + generator.randrange(1, 4000) for start in starts))
            file.write((sample.separator if count else "") + sample.separator.join(records))
            count += len(numbers)
        file.write(sample.tail)
    return count


def reading(longpole: str, sample: Sample, rounds: int, folder: Path) -> bool:
    path, report = folder / "trace", folder / "report.json"
    count, size = write(sample, path), path.stat().st_size
    command = ["taskset", "-c", str(min(os.sched_getaffinity(0))), longpole, "report", str(path), "--format", "json"]
    runs = [measured(command, report) for _ in range(rounds)]
    found = json.loads(report.read_text())
    if sum(row["calls"] for row in found["domains"]) + sum(row["samples"] for row in found["pc_samples"]) != count:
        sys.exit(f"{sample.title}: not every record was read")
    speed, memory = size / 1e6 / statistics.median(run[0] for run in runs), max(run[1] for run in runs)
    path.unlink()
    return show(f"{sample.title:32}{speed:6.0f} MB/s{memory / 1e6:6.0f} MB of memory", speed >= 200 and memory < size)


def writing(longpole: str, rounds: int, folder: Path) -> bool:
    program, recording, data = (str(folder / name) for name in ["calls", "run.longpole", "uftrace.data"])
    subprocess.run(["cc", "-O2", "-pthread", Path(__file__).with_name("calls.c"), "-o", program], check=True)
    run, output = [program, str(CALLS), "1"], folder / "output"
    measured([longpole, "trace", "--function-trace", "--recording", recording, "--", *run], output)
    measured(["uftrace", "record", "-P", ".", "--no-libcall", "--no-event", "-d", data, *run], output)
    commands = [
        [longpole, "export", recording, "--output-format", "pftrace", "-d", str(folder)],
        ["uftrace", "dump", "--chrome", "--no-pager", "-d", data],
    ]
    runs = [[measured(command, output)[0] for command in commands] for _ in range(rounds)]
    ours, theirs = (2 * CALLS / 1e6 / statistics.median(times) for times in zip(*runs, strict=True))
    return show(f"{'Perfetto export':32}{ours:6.1f} million events a second; uftrace {theirs:.1f}", ours >= 3 * theirs)


def main(longpole: str, rounds: str = "3") -> bool:
    with tempfile.TemporaryDirectory() as scratch:
        results = [reading(longpole, sample, int(rounds), Path(scratch)) for sample in SAMPLES]
        return all([*results, writing(longpole, int(rounds), Path(scratch))])


if __name__ == "__main__":
    sys.exit(not main(*sys.argv[1:]))
