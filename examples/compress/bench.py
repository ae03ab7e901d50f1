"""Prints the compressed size of the corpus."""

from pathlib import Path

from codec import compress

size = sum(len(compress(path.read_bytes())) for path in Path(__file__).with_name("corpus").iterdir())
print(f"compressed size: {size} bytes")
