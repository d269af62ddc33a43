"""Compiled objects on disk. The cache is only ever a saving: any fault in it means compiling again."""

import hashlib
import os
import tempfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import platformdirs

MAX_FILES = 8192  # About 100 MB.
_DIGEST_BYTES = 32


@dataclass(frozen=True)
class ObjectCache:
    folder: Path

    @classmethod
    def of_user(cls) -> ObjectCache:
        return cls(Path(os.environ.get("PVP_CACHE_DIR") or platformdirs.user_cache_dir("pvp")) / "kernels")

    def get(self, key: str) -> bytes | None:
        with suppress(OSError):
            if self._is_private():
                stored = (self.folder / f"{key}.o").read_bytes()
                code = stored[_DIGEST_BYTES:]
                return code if stored[:_DIGEST_BYTES] == _digest(key, code) else None
        return None

    def put(self, key: str, code: bytes) -> None:
        with suppress(OSError):
            self.folder.mkdir(0o700, parents=True, exist_ok=True)
            if self._is_private():
                with tempfile.NamedTemporaryFile(dir=self.folder, suffix=".o", delete=False) as partial:
                    partial.write(_digest(key, code) + code)
                Path(partial.name).replace(self.folder / f"{key}.o")
                if key.startswith("00"):  # Listing the folder is slow, so one write in 256 does it.
                    self.trim(MAX_FILES)

    def trim(self, keep: int) -> None:
        for oldest in sorted(self.folder.glob("*.o"), key=lambda file: -file.stat().st_mtime)[keep:]:
            oldest.unlink()

    def _is_private(self) -> bool:
        """These files get executed, so nobody else may be able to write them."""
        status = self.folder.stat()
        return os.name != "posix" or (status.st_uid == os.getuid() and not status.st_mode & 0o022)


def _digest(key: str, code: bytes) -> bytes:
    return hashlib.sha256(key.encode() + code).digest()
