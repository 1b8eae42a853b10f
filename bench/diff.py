"""How often `diff` misses one function among a hundred that does 10% more work, and how often it errs.

usage: diff.py LONGPOLE [ROUNDS]
"""

import json
import subprocess
import sys
import tempfile
from pathlib import Path

from common import HERE, build, show


def main() -> None:
    longpole, rounds = sys.argv[1], int(sys.argv[2]) if len(sys.argv) > 2 else 50
    found = false = 0
    with tempfile.TemporaryDirectory() as folder:
        program = build("gcc", HERE.parent / "crates/longpole/tests/programs/hundred.c", Path(folder))

        def record(name: str, *arguments: str) -> str:
            recording = f"{folder}/{name}.longpole"
            trace = [longpole, "trace", "-q", "--force", "--function-trace", "--recording", recording]
            subprocess.run([*trace, "--", program, *arguments], check=True)
            return recording

        def changes(before: str, after: str) -> set[tuple[str, str]]:
            diff = json.loads(subprocess.check_output([longpole, "diff", before, after, "--format", "json"]))
            return {(row["name"], row["verdict"]) for row in diff["changes"]}

        for turn in range(rounds):
            slow, before = turn * 37 % 100, record("before")
            planted, seen = (f"f{slow:02}", "slower"), changes(before, record("slow", str(slow)))
            others = [seen - {planted}, changes(before, record("again"))]
            found += planted in seen
            false += sum(map(bool, others))
            if any(others):
                print(f"round {turn}: {others}")
    results = [
        show(f"found in {found} of {rounds} comparisons", found == rounds),
        show(f"something else reported in {false} of {2 * rounds}", false == 0),
    ]
    sys.exit(not all(results))


main()
