"""Prints each name's calls, total and self time in a recording, as DuckDB and as Arrow read them."""

import json
import sys

import duckdb
import pyarrow.parquet as parquet

recording = sys.argv[1]

by_duckdb = duckdb.sql(f"""
    select names.name, count(*), sum(duration_ns), sum(self_ns)
    from '{recording}/spans/*/*.parquet' spans
    join '{recording}/names/*/*.parquet' names on spans.part = names.part and spans.name = names.id
    group by all
""").fetchall()

names = {row["id"]: row["name"] for row in parquet.read_table(f"{recording}/names").to_pylist()}
sums = [("duration_ns", "count"), ("duration_ns", "sum"), ("self_ns", "sum")]
by_arrow = parquet.read_table(f"{recording}/spans").group_by("name").aggregate(sums).to_pylist()

print(
    json.dumps(
        {
            "duckdb": {name: figures for name, *figures in by_duckdb},
            "pyarrow": {names[row["name"]]: [row[f"{column}_{how}"] for column, how in sums] for row in by_arrow},
        }
    )
)
