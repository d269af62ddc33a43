"""Loads a plug-in's file, and finds the symbols that are its own."""

import ctypes
import os
import re
import struct
import sys
from collections import defaultdict
from ctypes import byref, c_char_p, c_void_p
from pathlib import Path

from pvp.errors import PvpError
from pvp.plugins.native import abi

_RTLD_DL_SYMENT, _RTLD_DL_LINKMAP = 1, 2
_RTLD_DI_LINKMAP = 2
_RTLD_FIRST = 0x100
_ELF_FUNCTION = 2
_loaded_inodes: defaultdict[Path, list[int]] = defaultdict(list)


class SharedObject:
    """A plug-in of our ABI version. It stays loaded, since arrays that it made may outlive their run."""

    def __init__(self, path: Path) -> None:
        self.path = path
        try:
            _refuse_cut_off(path)
            self._library = ctypes.CDLL(_fresh_name(path.resolve()), _RTLD_FIRST * (sys.platform == "darwin"))
        except OSError as error:
            reason = error.strerror or re.sub(rf"^.*/{re.escape(path.name)}: ", "", str(error))
            raise PvpError(f"Cannot load {path}: {reason}.") from None
        version, finish = self.function("pvp_abi_version"), self.function("pvp_finish")
        if version and (found := ctypes.CFUNCTYPE(ctypes.c_int)(version)()) != abi.VERSION:
            raise PvpError(
                f"{path} was built for version {found} of the plug-in ABI, but this pvp has version "
                f"{abi.VERSION}. Build it again with `pvp build`."
            )
        if not version or not finish:
            raise PvpError(
                f"{path} is not a pvp plug-in. Include type.hpp or pvp.h, and build it with `pvp build`."
            )
        self.finish = abi.Release(finish)

    def function(self, name: str) -> int | None:
        """The address of a function that this file itself exports."""
        return self._own_symbol(name, is_function=True)

    def variable(self, name: str) -> int | None:
        return self._own_symbol(name, is_function=False)

    def words(self) -> set[str]:
        """The identifiers in the file, its symbols among them. The loader has no way to list those."""
        return {word.decode() for word in re.findall(rb"\0([A-Za-z_]\w+)(?=\0)", self.path.read_bytes())}

    def _own_symbol(self, name: str, *, is_function: bool) -> int | None:
        if not (name.isascii() and name.isidentifier()):
            return None
        try:
            address = ctypes.cast(self._library[name], c_void_p).value
        except AttributeError:
            return None
        libc = ctypes.CDLL(None) if sys.platform == "linux" else None
        if libc is None or not hasattr(libc, "dladdr1"):
            return address
        # dlsym also searches a library's dependencies, so it would offer libc's `free` as a node.
        info, own, owner, entry = (c_char_p * 4)(), c_void_p(), c_void_p(), c_void_p()
        libc.dlinfo(c_void_p(self._library._handle), _RTLD_DI_LINKMAP, byref(own))
        libc.dladdr1(c_void_p(address), info, byref(owner), _RTLD_DL_LINKMAP)
        libc.dladdr1(c_void_p(address), info, byref(entry), _RTLD_DL_SYMENT)
        # A function that is chosen at load time, by CPU, has no entry of its own.
        is_code = not entry.value or ctypes.string_at(entry.value, 5)[4] & 0xF == _ELF_FUNCTION
        return address if owner.value == own.value and is_code == is_function else None


def _fresh_name(path: Path) -> str:
    """The loader answers a name that it has seen with the old code, so a rebuilt file is spelt anew."""
    inodes, inode = _loaded_inodes[path], path.stat().st_ino
    if inode not in inodes:
        inodes.append(inode)
    return f"{path.parent}{os.sep * (1 + inodes.index(inode))}{path.name}"


def _refuse_cut_off(path: Path) -> None:
    """Loading half of an ELF file ends the process with a bus error. Its section table comes last."""
    with path.open("rb") as file:
        header = file.read(64)
    if header.startswith(b"\x7fELF\x02\x01") and len(header) == 64:
        table, entry_size, entries = struct.unpack_from("<Q10x2H", header, 40)
        if path.stat().st_size < table + entry_size * entries:
            raise OSError("the file is cut short")
