"""JSON, sorting, regular expressions and many small calls. The argument is the number of rounds."""

import json
import random
import re
import sys


def score(word: str) -> int:
    return sum(ord(letter) for letter in word) % 97


def fibonacci(n: int) -> int:
    return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)


def one_round(source: random.Random) -> int:
    rows = [{"id": n, "word": f"w{source.randrange(10**6):x}", "weight": source.random()} for n in range(2000)]
    text = json.dumps(rows)
    words = sorted((row["word"] for row in json.loads(text)), key=score)
    return len(re.findall(r"[a-f]+\d", text)) + len(words[0]) + fibonacci(15)


source = random.Random(1)
print(sum(one_round(source) for _ in range(int(sys.argv[1]))))
