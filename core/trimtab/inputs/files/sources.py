"""Finds the files that users name, and reads them within limits."""

import gzip
import json
import os
import sys
import zlib
from collections.abc import Iterator
from contextlib import ExitStack
from pathlib import Path
from tempfile import SpooledTemporaryFile
from typing import IO

from trimtab.model.errors import InputError
from trimtab.model.quantity import GIB, MIB

STDIN = "-"
# A dump of 150,000 real pods, indented as kubectl does, is about 2 GiB.
MAX_BYTES = 4 * GIB
# Dumps shrink some 50 times; only padding shrinks 500 times. Small files are not held to it.
MAX_EXPANSION = 500
_SMALL = 32 * MIB
_GZIP_MAGIC = b"\x1f\x8b"
_SUFFIXES = tuple(suffix + packed for suffix in (".json", ".jsonl", ".yaml", ".yml") for packed in ("", ".gz"))


def source_name(path: str) -> str:
    return "standard input" if path == STDIN else path


def files_under(folder: str) -> list[str]:
    """The JSON and YAML files at any depth, in order. Hidden ones are editors' leftovers, or a mount's copies."""
    found: list[str] = []
    for parent, folders, names in os.walk(folder):
        folders[:] = [name for name in folders if not name.startswith(".")]
        found += (str(Path(parent, n)) for n in names if n.lower().endswith(_SUFFIXES) and not n.startswith("."))
    if not found:
        raise InputError(f"{folder}: this folder holds no .json, .yaml or .yml file. Name the files themselves.")
    return sorted(found)


def read_utf8(path: str) -> bytes:
    """A file's text as UTF-8, unpacked if it is gzip. Large dumps stay bytes, which the parsers read in place."""
    name = source_name(path)
    try:
        data = _read(path)
        encoding = json.detect_encoding(data)
        return data if encoding == "utf-8" else data.decode(encoding).encode()
    except (gzip.BadGzipFile, EOFError, zlib.error) as error:
        raise InputError(f"{name}: this gzip file is damaged or cut short ({error}). Copy it again.") from error
    except OSError as error:
        raise InputError(f"{name}: cannot be read: {error.strerror}. Check the path.") from error
    except UnicodeError as error:
        raise InputError(f"{name}: is not text ({error}). Save it as UTF-8.") from error
    except MemoryError as error:
        raise too_large(name) from error


def too_large(name: str) -> InputError:
    return InputError(f"{name}: does not fit in memory. Dump fewer kinds, or use a machine that has more.")


def _read(path: str) -> bytes:
    name = source_name(path)
    with ExitStack() as stack:
        # Unbuffered, or the bytes that were peeked at would be joined to the rest in a second copy.
        stream: IO[bytes] = sys.stdin.buffer if path == STDIN else stack.enter_context(Path(path).open("rb", 0))
        if path != STDIN and Path(path).is_file():
            _check_size(name, Path(path).stat().st_size)
        else:
            stream = _spooled(name, iter(lambda: stream.read(MIB), b""), stack)
        packed = stream.read(2) == _GZIP_MAGIC
        stream.seek(0)
        return (_spooled(name, _unpacked(name, stream), stack) if packed else stream).read()


def _spooled(name: str, chunks: Iterator[bytes], stack: ExitStack) -> IO[bytes]:
    """Input of unknown length waits on disk, so that too much of it is refused before it fills the memory."""
    spool = stack.enter_context(SpooledTemporaryFile(_SMALL))  # noqa: SIM115
    for chunk in chunks:
        _check_size(name, spool.tell() + len(chunk))
        spool.write(chunk)
    spool.seek(0)
    return spool


def _unpacked(name: str, stream: IO[bytes]) -> Iterator[bytes]:
    with gzip.GzipFile(fileobj=stream, mode="rb") as unpacked:
        while chunk := unpacked.read(MIB):
            if unpacked.tell() > max(_SMALL, MAX_EXPANSION * stream.tell()):
                raise InputError(
                    f"{name}: unpacks to over {MAX_EXPANSION} times its size, which is the limit. "
                    "If it is really a dump, unpack it first."
                )
            yield chunk


def _check_size(name: str, size: int) -> None:
    if size > MAX_BYTES:
        raise InputError(f"{name}: is larger than the limit of {MAX_BYTES / GIB:g} GiB. Split it into several files.")
