"""Prints each name's calls and total time in a folder of trace files, as Python's csv module reads them."""

import csv
import json
import sys
from pathlib import Path

NAME_COLUMNS = ["Function", "Kernel_Name", "Direction", "Operation"]

# Kernel templates can have longer names than the module's default allows.
csv.field_size_limit(sys.maxsize)

figures: dict[str, dict[str, list[int]]] = {}
for path in Path(sys.argv[1]).glob("out_*.csv"):
    with path.open(newline="", encoding="utf-8") as file:
        for row in csv.DictReader(file, strict=True):
            if None in row or None in row.values():
                sys.exit(f"{path}: a row does not match the header: {row}")
            if path.name.endswith("_trace.csv"):
                kind = path.name.removeprefix("out_").removesuffix("_trace.csv")
                name = next(row[column] for column in NAME_COLUMNS if column in row)
                sums = figures.setdefault(kind, {}).setdefault(name, [0, 0])
                sums[0] += 1
                sums[1] += int(row["End_Timestamp"]) - int(row["Start_Timestamp"])

print(json.dumps(figures))
