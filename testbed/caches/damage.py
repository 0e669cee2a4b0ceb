"""Ways to spoil a cache, none of which may change an answer. Each may be done while the product uses the folder."""

import contextlib
import os
import random
import shutil
from pathlib import Path

_SWAPPED_BYTES = (16, 1040, 1552)
"""The larger two are the sizes of a run's blocks, which follow a salt of the first size."""


def files_in(cache: Path) -> list[Path]:
    return sorted(Path(folder, name) for folder, _, names in os.walk(cache) for name in names)


def flip_bit(file: Path, _: Path, draw: random.Random) -> None:
    with file.open("r+b") as stream:
        if content := stream.read():
            at = stream.seek(draw.randrange(len(content)))
            stream.write(bytes([content[at] ^ 1 << draw.randrange(8)]))


def truncate(file: Path, _: Path, draw: random.Random) -> None:
    with file.open("r+b") as stream:
        stream.truncate(draw.choice([0, draw.randrange(file.stat().st_size + 1)]))


def zero(file: Path, _: Path, draw: random.Random) -> None:
    """As a loss of power may leave a file that was never synced."""
    with file.open("r+b") as stream:
        size = len(stream.read())
        stream.write(bytes(size - stream.seek(draw.randrange(size + 1))))


def swap_blocks(file: Path, _: Path, draw: random.Random) -> None:
    size = draw.choice(_SWAPPED_BYTES)
    with file.open("r+b") as stream:
        stream.seek(16)
        first = stream.read(size)
        second = stream.read(size)
        stream.seek(16)
        stream.write(second + first)


def swap_files(file: Path, other: Path, _: random.Random) -> None:
    content = file.read_bytes()
    file.write_bytes(other.read_bytes())
    other.write_bytes(content)


def delete(file: Path, _: Path, __: random.Random) -> None:
    file.unlink()


def leave_draft(file: Path, _: Path, __: random.Random) -> None:
    """As a crash does before an entry gets its name."""
    file.replace(file.with_name(f"{file.name}.tmp"))


DAMAGES = (flip_bit, truncate, zero, swap_blocks, swap_files, delete, leave_draft)


def damage(cache: Path, draw: random.Random, share: float = 0.5) -> int:
    """Damage about this share of the files, each in some way. Return how many."""
    files = files_in(cache)
    chosen = [file for file in files if draw.random() < share]
    for file in chosen:
        with contextlib.suppress(FileNotFoundError):
            draw.choice(DAMAGES)(file, draw.choice([it for it in files if it.suffix == file.suffix]), draw)
    return len(chosen)


def contents(cache: Path) -> dict[Path, bytes]:
    found = {}
    for file in files_in(cache):
        with contextlib.suppress(FileNotFoundError):
            found[file.relative_to(cache)] = file.read_bytes()
    return found


def put_back(cache: Path, earlier: dict[Path, bytes]) -> None:
    """Replace the cache by what it held at another time."""
    shutil.rmtree(cache, ignore_errors=True)
    for name, content in earlier.items():
        with contextlib.suppress(FileNotFoundError):
            (cache / name).parent.mkdir(parents=True, exist_ok=True)
            (cache / name).write_bytes(content)


def make_foreign(cache: Path, draw: random.Random) -> int:
    """Fill each entry with a sound one of another table, and give each table the others' entries. Return how many."""
    found = {cache / name: content for name, content in contents(cache).items() if name.suffix}
    count = 0
    for file in found:
        if others := [it for it in found if it.suffix == file.suffix and it.parent != file.parent]:
            other = draw.choice(others)
            with contextlib.suppress(FileNotFoundError):
                file.write_bytes(found[other])
                file.with_name(other.name).write_bytes(found[other])
                count += 1
    return count
