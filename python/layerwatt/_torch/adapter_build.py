"""Compiles adapter.cpp against the installed torch, once, into the user's cache.

`layerwatt run` runs this file by itself before it starts to measure. So it imports nothing of
layerwatt, and nothing slow unless there is something to build.
"""

from __future__ import annotations

import contextlib
import fcntl
import hashlib
import importlib.util
import os
import stat
import sys
import time
from collections.abc import Iterator
from pathlib import Path

_HERE = Path(__file__).parent
_SOURCE = _HERE / "adapter.cpp"
_INCLUDE = _HERE / "include"
_COMPILERS = ("c++", "g++", "clang++")
_BUILD_SECONDS = 300
# The ranks of a job start together, and must not each repeat a build that has failed.
_RETRY_SECONDS = 600


class BuildError(Exception):
    """Its message gives the cause and the remedy."""


def _torch_folder() -> Path:
    spec = importlib.util.find_spec("torch")
    if spec is None or spec.origin is None:
        raise BuildError("torch is not installed.")
    return Path(spec.origin).parent


def _digest(data: bytes) -> str:
    return hashlib.sha256(data).hexdigest()[:16]


def _key(torch_folder: Path) -> str:
    """It changes with the adapter's sources, and with the torch that is installed."""
    library = (torch_folder / "lib" / "libtorch_cpu.so").resolve()
    status = library.stat()
    identity = f"{library} {status.st_size} {status.st_mtime_ns} {os.uname().machine}"
    sources = [_SOURCE, Path(__file__), *sorted(_INCLUDE.rglob("*.hpp"))]
    return _digest(os.fsencode(identity) + b"".join(one.read_bytes() for one in sources))


def cache_folders() -> Iterator[Path]:
    """The cache, and for a read-only home a folder among the temporary files."""
    home = os.environ.get("XDG_CACHE_HOME") or os.path.expanduser("~/.cache")
    if os.path.isabs(home):
        yield Path(home) / "layerwatt" / "adapters"
    import tempfile

    with contextlib.suppress(OSError):
        folder = Path(tempfile.gettempdir()) / f"layerwatt-{os.getuid()}"
        folder.mkdir(mode=0o700, exist_ok=True)
        # Its name can be guessed, and what is in it gets loaded.
        status = folder.lstat()
        if status.st_uid == os.getuid() and status.st_mode == stat.S_IFDIR | 0o700:
            yield folder


def _cached(folder: Path, key: str) -> Path | None:
    """A file's name has its checksum, since loading a damaged library would crash the job."""
    with contextlib.suppress(OSError):
        for file in folder.glob(f"{key}-*.so"):
            if file.stem == f"{key}-{_digest(file.read_bytes())}":
                return file
    return None


def _compiler() -> list[str]:
    import shlex
    import shutil

    chosen = shlex.split(os.environ.get("CXX", ""))
    for words in [chosen] if chosen else [[name] for name in _COMPILERS]:
        if shutil.which(words[0]):
            return words
    missing = f"CXX names {chosen[0]!r}, which was not found" if chosen else "there is no compiler"
    raise BuildError(f"{missing}. Install g++, or set CXX to a C++ compiler.")


def _command(compiler: list[str], torch_folder: Path, output: Path) -> list[str]:
    import torch

    # Both of these change the layout of torch's classes, so they must be as in its own build.
    layout = [f"-D_GLIBCXX_USE_CXX11_ABI={int(torch.compiled_with_cxx11_abi())}"]
    layout += [] if torch.version.debug else ["-DNDEBUG"]
    standard = "c++20" if torch.__version__ >= "2.10" else "c++17"
    return [
        *compiler,
        *(f"-std={standard}", "-O2", "-w", "-fPIC", "-shared", "-fvisibility=hidden", *layout),
        *(f"-I{_INCLUDE}", f"-I{torch_folder / 'include'}", str(_SOURCE), "-o", str(output)),
        *(f"-L{torch_folder / 'lib'}", "-ltorch_cpu", "-lc10"),
    ]


def _compile(compiler: list[str], torch_folder: Path, folder: Path, key: str) -> Path:
    import subprocess
    import tempfile

    log = folder / f"{key}-{_digest(os.fsencode(' '.join(compiler)))}.log"
    failure = BuildError(
        f"{compiler[0]} failed, as {log} shows. Set CXX to another compiler, or upgrade layerwatt."
    )
    with contextlib.suppress(FileNotFoundError):
        if abs(time.time() - log.stat().st_mtime) < _RETRY_SECONDS:
            raise failure
    if os.isatty(2):
        os.write(2, b"layerwatt: compiling an adapter for this torch, which is done once.\n")
    with tempfile.TemporaryDirectory(dir=folder) as scratch:
        output, messages = Path(scratch) / "adapter.so", Path(scratch) / "messages"
        with messages.open("wb") as file:
            try:
                status = subprocess.call(
                    _command(compiler, torch_folder, output),
                    stdin=subprocess.DEVNULL,
                    stdout=file,
                    stderr=file,
                    timeout=_BUILD_SECONDS,
                    env={**os.environ, "TMPDIR": scratch},
                )
            except subprocess.TimeoutExpired:
                status = file.write(f"It was stopped after {_BUILD_SECONDS} s.\n".encode())
        if status != 0 or not output.exists():
            messages.replace(log)
            raise failure
        return output.replace(folder / f"{key}-{_digest(output.read_bytes())}.so")


@contextlib.contextmanager
def _only_builder(lock: Path) -> Iterator[None]:
    """The lock only saves work, since a finished file is moved into place in one step. So a
    process that cannot get it, or whose file system has no locks, builds all the same."""
    with lock.open("ab") as file:
        deadline = time.monotonic() + _BUILD_SECONDS
        with contextlib.suppress(OSError):
            while time.monotonic() < deadline:
                with contextlib.suppress(BlockingIOError):
                    fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
                    break
                time.sleep(0.1)
        yield


def build() -> Path:
    """The adapter's file. Raises BuildError."""
    torch_folder = _torch_folder()
    try:
        key = _key(torch_folder)
    except OSError as error:
        raise BuildError(f"{error.filename} is missing. Install torch again.") from error
    problem = "no folder can be used"
    for folder in cache_folders():
        if found := _cached(folder, key):
            return found
        try:
            folder.mkdir(parents=True, exist_ok=True)
            with _only_builder(folder / f"{key}.lock"):
                return _cached(folder, key) or _compile(_compiler(), torch_folder, folder, key)
        except OSError as error:
            problem = str(error)
    raise BuildError(f"{problem}. Set XDG_CACHE_HOME to a folder that you can write to.")


if __name__ == "__main__":
    try:
        build()
    except (Exception, KeyboardInterrupt):  # noqa: BLE001 - the job reports it
        sys.exit(1)
