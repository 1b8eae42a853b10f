"""Writes, into the working folder, Perfetto traces with features that our writer does not use."""

import struct
import zlib
from pathlib import Path

BEGIN, END, INSTANT, COUNTER = 1, 2, 3, 4
MONOTONIC, BOOTTIME, OWN_CLOCK = 3, 6, 64


def varint(number: int) -> bytes:
    number %= 1 << 64
    return bytes([number]) if number < 128 else bytes([number & 127 | 128]) + varint(number >> 7)


def field(number: int, value: int | float | str | bytes) -> bytes:
    if isinstance(value, int):
        return varint(number << 3) + varint(value)
    if isinstance(value, float):
        return varint(number << 3 | 1) + struct.pack("<d", value)
    data = value.encode() if isinstance(value, str) else value
    return varint(number << 3 | 2) + varint(len(data)) + data


def packet(*contents: bytes, sequence: int = 1) -> bytes:
    return field(1, field(10, sequence) + b"".join(contents))


def track(uuid: int, *contents: bytes) -> bytes:
    return packet(field(60, field(1, uuid) + b"".join(contents)))


def child(uuid: int, name: str, *contents: bytes) -> bytes:
    return track(uuid, field(5, 1), field(2, name), *contents)


def event(time: int, kind: int, *contents: bytes) -> bytes:
    return field(8, time) + field(11, field(9, kind) + b"".join(contents))


def annotations(**values: int | float | str) -> bytes:
    fields = {int: 3, float: 5, str: 6}
    return b"".join(field(4, field(10, name) + field(fields[type(value)], value)) for name, value in values.items())


def intern(table: int, text: str) -> bytes:
    return field(12, field(table, field(1, 1) + field(2, text)))


def clock(number: int, time: int, *more: bytes) -> bytes:
    return field(1, field(1, number) + field(2, time) + b"".join(more))


def whole(uuid: int, category: str, name: str, times: tuple[int, int], more: bytes = b"") -> bytes:
    begin = event(times[0], BEGIN, field(11, uuid), field(22, category), field(23, name), more)
    return packet(begin) + packet(event(times[1], END, field(11, uuid)))


def points(uuid: int, values: list[tuple[int, int]]) -> bytes:
    return b"".join(packet(event(time, COUNTER, field(11, uuid), field(30, value))) for time, value in values)


PROCESS = track(1, field(3, field(1, 40) + field(6, "app")))
THREAD = track(2, field(5, 1), field(4, field(1, 40) + field(2, 41)))


def generic() -> bytes:
    cleared, by_id = field(13, 1), field(10, 1) + field(22, "work")
    microsecond_steps = clock(OWN_CLOCK, 50, field(3, 1), field(4, 1000))
    defaults = field(59, field(58, OWN_CLOCK) + field(11, field(11, 2)))
    on_monotonic = field(58, MONOTONIC)
    return b"".join(
        [
            packet(field(6, clock(BOOTTIME, 1_000_000) + clock(MONOTONIC, 400_000))),
            packet(
                cleared,
                defaults,
                field(6, clock(BOOTTIME, 2_000_000) + microsecond_steps),
                intern(2, "stepped"),
                sequence=2,
            ),
            packet(cleared, intern(2, "first meaning"), sequence=3),
            packet(event(3, BEGIN, by_id), sequence=2),
            packet(event(2_004_000, INSTANT, field(11, 2), by_id), sequence=3),
            packet(event(7, END), sequence=2),
            packet(cleared, intern(2, "second meaning"), sequence=3),
            packet(event(3_000_500, END, field(11, 3))),
            packet(on_monotonic, event(2_400_000, BEGIN, field(11, 3), by_id), sequence=3),
            field(1, field(50, zlib.compress(whole(3, "io", "packed", (4_000_000, 4_000_030))))),
            packet(event(5_000_000, BEGIN, field(11, 2), field(22, "io"), field(23, "unended"))),
            child(4, "steps", field(8, field(4, 10) + field(5, 1))),
            points(4, [(5_000_100, 2), (5_000_200, 3)]),
            PROCESS,
            THREAD,
            child(3, "described late"),
        ]
    )


def rocprofv3() -> bytes:
    def kernel(name: str, cut: tuple[int, int], times: tuple[int, int], agent: int) -> bytes:
        facts = annotations(begin_ns=times[0], end_ns=times[1], agent=f"Agent-{agent}", stream_ID=1, WAVES=2.5)
        return whole(3, "kernel_dispatch", name, cut, facts)

    def marker(name: str, start: int, end: int) -> bytes:
        return whole(4, "marker_api", name, (start, end), annotations(begin_ns=start, end_ns=end))

    kibibytes = field(8, field(3, 3) + field(4, 1024))
    return b"".join(
        [
            packet(field(13, 1), intern(3, "begin_ns")),
            PROCESS,
            child(3, 'STREAM [" 1 "] '),
            child(4, "THREAD 1 (45)"),
            child(5, "ALLOCATE BYTES on Agent [5] (GPU)", kibibytes),
            child(6, "Agent [5] PMC WAVES", field(8, b"")),
            kernel("a() [clone .kd]", (10_100, 10_175), (10_100, 10_200), 5),
            kernel("b.kd", (10_175, 10_400), (10_150, 10_400), 3),
            marker("early", 10_000, 10_050),
            marker("late", 10_020, 10_090),
            points(5, [(5000, 0), (10_000, 3), (10_400, 2), (15_400, 0)]),
            points(6, [(9100, 0), (10_100, 2), (10_200, 0)]),
        ]
    )


def omnitrace() -> bytes:
    return b"".join(
        [
            packet(field(13, 1), intern(1, "host")),
            PROCESS,
            THREAD,
            child(3, "HIP Activity Device 2, Queue 0"),
            child(4, "Thread 0 (S) 41"),
            whole(2, "host", "main", (100, 900)),
            whole(2, "rocm_hip", "hipMemcpy", (200, 300), annotations(kind="HostToDevice")),
            whole(2, "mpi", "MPI_Init", (110, 150)),
            whole(2, "rocm_roctx", "step", (190, 600)),
            whole(3, "device_hip", "CopyHostToDevice", (210, 290)),
            whole(3, "device_hip", "FillBuffer", (300, 310)),
            whole(3, "device_hip", "solve(int)", (400, 500)),
            whole(4, "timer_sampling", "main", (100, 800)),
            b"\0\0stray",
        ]
    )


for sample in generic, rocprofv3, omnitrace:
    Path(f"{sample.__name__}.pftrace").write_bytes(sample())
