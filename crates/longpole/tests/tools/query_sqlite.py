"""Runs a script from the standard input on a database, or prints a query's rows as JSON."""

import json
import sqlite3
import sys
from contextlib import closing


def main(path: str, query: str | None = None) -> None:
    if query is None:
        with closing(sqlite3.connect(path)) as database:
            database.executescript(sys.stdin.read())
    else:
        with closing(sqlite3.connect(f"file:{path}?immutable=1", uri=True)) as database:
            print(json.dumps(database.execute(query).fetchall()))


if __name__ == "__main__":
    main(*sys.argv[1:])
