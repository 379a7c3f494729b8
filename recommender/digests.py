"""Change detection for stored values."""

from hashlib import blake2b
from zlib import crc32


def compute_digest(*values: object) -> int:
    """Hash the `repr` of `values` to a signed 64-bit integer, which fits a BigIntegerField."""
    return int.from_bytes(blake2b(repr(values).encode(), digest_size=8).digest(), signed=True)


def compute_path_digest(path: str) -> int:
    """Hash `path` to 31 bits, which fit a packed integer."""
    return crc32(path.encode()) >> 1
