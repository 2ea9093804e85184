"""The checksums with which tantivy ends its files, and which its Python API never checks."""

import json
import struct
import zlib
from pathlib import Path

_FOOTER = struct.Struct("<II")  # the length of the JSON before it, and a magic number
_LONGEST_FOOTER = 50_000
_READ_BYTES = 1 << 20


def files_in_use(folder: Path) -> list[Path]:
    """List the data files of a tantivy index's last commit.

    Those that an interrupted commit began are left out, since they may be cut short.
    """
    segments = json.loads((folder / "meta.json").read_bytes())["segments"]
    paths, present = [], sorted(path for path in folder.iterdir() if path.suffix != ".del")
    for segment in segments:
        name = segment["segment_id"].replace("-", "")
        paths += [path for path in present if path.name.startswith(f"{name}.")]
        if segment["deletes"]:
            paths.append(folder / f"{name}.{segment['deletes']['opstamp']}.del")
    return paths


def is_intact(path: Path) -> bool:
    """Whether a file matches the CRC-32 in its footer. Raises ValueError if it has no footer."""
    size = path.stat().st_size
    with path.open("rb") as file:
        file.seek(max(0, size - _LONGEST_FOOTER))
        tail = file.read()
        try:
            length, _ = _FOOTER.unpack(tail[-_FOOTER.size :])
            recorded = json.loads(tail[-_FOOTER.size - length : -_FOOTER.size])["crc"]
        except (struct.error, ValueError, TypeError, KeyError):
            raise ValueError(f"{path.name} has no checksum") from None
        file.seek(0)
        checksum, body = 0, size - _FOOTER.size - length
        for start in range(0, body, _READ_BYTES):
            checksum = zlib.crc32(file.read(min(_READ_BYTES, body - start)), checksum)
    return bool(checksum == recorded)
