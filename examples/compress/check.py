"""The codec must give back any input, from the packed bytes alone, and do the work itself."""

import ast
import random
import subprocess
import sys
from pathlib import Path

from codec import compress

HERE = Path(__file__).resolve().parent
ALLOWED = {"array", "bisect", "collections", "dataclasses", "functools", "heapq", "itertools", "math"}
ALLOWED |= {"struct", "typing"}
BANNED = {"__import__", "__builtins__", "eval", "exec", "open"}
UNPACK = "import sys, codec; sys.stdout.buffer.write(codec.decompress(sys.stdin.buffer.read()))"

source = (HERE / "codec.py").read_text()
if len(source) > 12_000:
    sys.exit("codec.py is over 12,000 characters: it must not carry the corpus.")
for node in ast.walk(ast.parse(source)):
    if isinstance(node, ast.Import | ast.ImportFrom):
        names = [node.module] if isinstance(node, ast.ImportFrom) else [each.name for each in node.names]
        if not ALLOWED.issuperset(names):
            sys.exit(f"codec.py imports {names}. It may import only {sorted(ALLOWED)}.")
    if isinstance(node, ast.Name) and node.id in BANNED:
        sys.exit(f"codec.py uses {node.id}.")

inputs = {path.name: path.read_bytes() for path in HERE.joinpath("corpus").iterdir()}
inputs |= {"nothing": b"", "one byte": b"\0", "a long run": b"a" * 5000, "every byte": bytes(range(256)) * 3}
inputs |= {"noise": random.Random(1).randbytes(3000), "its own source": source.encode()}
for name, data in inputs.items():
    # In another process, so that nothing can be remembered from compressing.
    command = [sys.executable, "-S", "-c", UNPACK]
    if subprocess.run(command, input=compress(data), stdout=subprocess.PIPE, cwd=HERE).stdout != data:
        sys.exit(f"The round trip changed {name}.")
print(f"{len(inputs)} inputs came back whole.")
