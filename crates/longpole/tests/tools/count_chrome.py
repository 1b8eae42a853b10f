"""Prints the calls and nanoseconds of each category and name in a Chrome trace, as JSON."""

import gzip
import json
import sys
from collections import Counter
from decimal import Decimal


def refuse(constant: str) -> None:
    raise ValueError(f"{constant} is not JSON")


def main(path: str) -> None:
    with (gzip.open if path.endswith(".gz") else open)(path, "rb") as file:
        events = json.load(file, parse_float=Decimal, parse_constant=refuse)["traceEvents"]
    calls: Counter[tuple[str, str]] = Counter()
    total_ns: Counter[tuple[str, str]] = Counter()
    for event in events:
        if event["ph"] == "X":
            calls[event["cat"], event["name"]] += 1
            total_ns[event["cat"], event["name"]] += int(event["dur"] * 1000)
    print(json.dumps([[*key, calls[key], total_ns[key]] for key in calls]))


if __name__ == "__main__":
    main(sys.argv[1])
