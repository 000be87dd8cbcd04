"""Input past a limit is refused by a process that has far too little memory and time to take it in."""

import gzip
import resource
import subprocess
import sys

import pytest

from trimtab.model.quantity import GIB, MIB

pytestmark = pytest.mark.slow

ALIASES = "a0: &a0 [x, x]\n" + "".join(f"a{n}: &a{n} [*a{n - 1}, *a{n - 1}]\n" for n in range(1, 60))


def sparse(size):
    return lambda file: file.truncate(size)


def holding(*runs):
    """Each run is some bytes and the number of times that they repeat."""
    return lambda file: file.writelines(text * times for text, times in runs)


TOO_MUCH = {
    "a huge file": (sparse(5 * GIB), "larger than the limit of 4 GiB"),
    "a file larger than the memory": (sparse(3 * GIB), "does not fit in memory"),
    "a gzip bomb": (holding((gzip.compress(b" " * 10 * MIB), 1000)), "unpacks to over 500 times"),
    "deep JSON": (holding((b'{"a":', 10**6), (b"1", 1), (b"}", 10**6)), "nested deeper"),
    "deep YAML": (holding((b"a: ", 1), (b"[", 10**6)), "nested deeper"),
    "an alias bomb": (holding((ALIASES.encode(), 1)), "aliases repeat over 64 MiB"),
    "too many items": (holding((b"[", 1), (b"{},", 3 * 10**6), (b"{}]", 1)), "limit of 2,000,000 objects"),
    "more items than the memory": (holding((b"[", 1), (b"{},", 3 * 10**7), (b"{}]", 1)), "does not fit in memory"),
}


def cap():
    resource.setrlimit(resource.RLIMIT_AS, (GIB, GIB))
    resource.setrlimit(resource.RLIMIT_CPU, (30, 30))


@pytest.mark.skipif(sys.platform != "linux", reason="only Linux enforces a cap on memory")
@pytest.mark.parametrize(("fill", "cause"), TOO_MUCH.values(), ids=TOO_MUCH)
def test_it_is_refused_under_a_cap(tmp_path, fill, cause):
    path = tmp_path / "dump"
    with path.open("wb") as file:
        fill(file)
    command = [sys.executable, "-m", "trimtab", "plan", "-f", path]
    done = subprocess.run(command, capture_output=True, text=True, preexec_fn=cap)
    path.unlink()
    assert (done.returncode, done.stdout) == (2, ""), done.stderr
    assert done.stderr.startswith(f"trimtab: {path}: ")
    assert cause in done.stderr
