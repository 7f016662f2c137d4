"""Searches the log and the disk for canary values."""

import base64
import logging

FRAGMENT_BYTES = 12
MIN_VALUE_BYTES = 8  # a shorter value could match by chance


def iter_encodings(value):
    """Yield fragments of `value` as raw bytes, hex, base64 at each offset, and `repr` text."""
    raw = value.encode() if isinstance(value, str) else value
    assert len(raw) >= MIN_VALUE_BYTES
    size = min(len(raw), FRAGMENT_BYTES)
    last_offset, aligned_size = len(raw) - size, (size - 2) // 3 * 3
    for fragment in {raw[start : start + size] for start in (min(len(raw) // 2, last_offset), last_offset)}:
        yield from (fragment, fragment.hex().encode(), repr(fragment)[2:-1].encode())
        for encode in (base64.b64encode, base64.urlsafe_b64encode):
            yield from (encode(fragment[shift : shift + aligned_size]) for shift in range(3))


class LeakDetector(logging.Handler):
    """Records every log line, and a snapshot of every file on each call to `snapshot_files`."""

    def __init__(self, directory):
        super().__init__()
        self.directory = directory
        self.canaries = {}
        self.log_lines = []
        self.file_snapshots = set()

    def emit(self, record):
        self.log_lines.append(self.format(record))

    def snapshot_files(self):
        self.file_snapshots |= {(path.name, path.read_bytes()) for path in self.directory.rglob("*") if path.is_file()}

    def add_canaries(self, label, *values):
        self.canaries |= dict.fromkeys(values, label)

    def find_leaks(self, **extra_sources):
        sources = [("the log", "\n".join(self.log_lines).encode()), *self.file_snapshots, *extra_sources.items()]
        # Successive snapshots of a file have most of their pages in common.
        pages = {(name, data[offset : offset + 4200]) for name, data in sources for offset in range(0, len(data), 4096)}
        patterns = {encoded: label for value, label in self.canaries.items() for encoded in iter_encodings(value)}
        joined = {name: b"".join(page for page_source, page in pages if page_source == name) for name, _ in sources}
        return {
            f"{label} in {name}"
            for name, data in joined.items()
            for fragment, label in patterns.items()
            if fragment in data
        }
