"""The cache's location, and basic file operations. A build with nothing to do imports this: keep it light."""

import marshal
import os
import stat
import sys
import zlib

FORMAT = 1

# Device, inode, size, mtime and ctime; None for a path that does not exist.
Signature = tuple[int, int, int, int, int] | None


def cache_dir() -> str:
    if chosen := os.environ.get("VFUNC_CACHE_DIR"):
        return os.path.abspath(os.path.expanduser(chosen))
    default = "~/Library/Caches" if sys.platform == "darwin" else "~/.cache"
    return os.path.join(os.environ.get("XDG_CACHE_HOME") or os.path.expanduser(default), "vfunc")


def signature(path: str) -> Signature:
    try:
        s = os.stat(path)
    except (OSError, ValueError):
        return None
    return s.st_dev, s.st_ino, s.st_size, s.st_mtime_ns, s.st_ctime_ns


def names_in(folder: str) -> list[str]:
    try:
        return os.listdir(folder)
    except (OSError, ValueError):
        return []


def read_bytes(path: str) -> bytes:
    with open(path, "rb") as file:
        return file.read()


def read_text(path: str) -> str:
    """Empty if the file cannot be read."""
    try:
        return read_bytes(path).decode(errors="replace")
    except OSError:
        return ""


def write_bytes(path: str, data: bytes) -> None:
    with open(path, "wb") as file:
        file.write(data)


def write_atomic(path: str, data: bytes, mode: int = 0o666) -> None:
    folder = os.path.dirname(path)
    os.makedirs(folder, exist_ok=True)
    temporary = f"{folder}/.tmp-{os.urandom(8).hex()}"
    try:
        with open(os.open(temporary, os.O_WRONLY | os.O_CREAT | os.O_EXCL, mode), "wb") as file:
            file.write(data)
        os.replace(temporary, path)
    except BaseException:
        remove(temporary)
        raise


def write_through(path: str, data: bytes, mode: int = 0o666) -> None:
    """Write to a path that the user chose. A link, FIFO or device is written through, not replaced."""
    try:
        found = os.stat(path)
    except FileNotFoundError:
        write_atomic(os.path.realpath(path), data, mode)
        return
    if stream := _standard_stream(found):  # opening /dev/stdout again would truncate a redirected one
        with open(stream, "wb", closefd=False) as file:
            file.write(data)
    elif _can_be_replaced(path, found):
        write_atomic(os.path.realpath(path), data, stat.S_IMODE(found.st_mode) & mode)
    else:
        write_bytes(path, data)


def _standard_stream(found: os.stat_result) -> int | None:
    for descriptor in (1, 2):
        try:
            if os.path.samestat(found, os.fstat(descriptor)):
                return descriptor
        except OSError:
            continue
    return None


def _can_be_replaced(path: str, found: os.stat_result) -> bool:
    """Whether the file can be replaced atomically, which keeps its old contents if the write fails."""
    held_open = os.path.realpath(os.path.dirname(path)).startswith("/proc/")  # such as /dev/fd/3
    plain = stat.S_ISREG(found.st_mode) and found.st_nlink == 1 and found.st_uid == os.geteuid()
    writable = os.access(path, os.W_OK) and os.access(os.path.dirname(os.path.realpath(path)), os.W_OK)
    return plain and writable and not held_open


def remove(path: str) -> bool:
    try:
        os.unlink(path)
    except OSError:
        return False
    return True


def _checksum(body: bytes, python: int = sys.hexversion >> 16) -> bytes:
    # marshal's encoding belongs to one Python version, so under another version the checksum must fail.
    return zlib.crc32(body, FORMAT << 16 | python).to_bytes(4)


def is_sealed(data: bytes) -> bool:
    """Whether `seal` produced `data`, under any version of Python from 3.11."""
    versions = (sys.hexversion >> 16, *range(0x030B, 0x0320))
    return any(data[:4] == _checksum(data[4:], python) for python in versions)


def seal(value: object) -> bytes:
    """Serialize a value behind a checksum."""
    body = marshal.dumps(value)  # type: ignore[arg-type]
    return _checksum(body) + body


def read_sealed(path: str) -> object:
    """The sealed value in the file at `path`; None if it is missing or damaged."""
    try:
        with open(path, "rb") as file:
            checksum, body = file.read(4), file.read()
        return marshal.loads(body) if checksum == _checksum(body) else None
    except (OSError, ValueError, EOFError, TypeError):
        return None
