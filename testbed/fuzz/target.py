"""What the fuzzer needs to know of a parser."""

from abc import ABC, abstractmethod
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path
from random import Random
from typing import Any

import pyarrow as pa

from tailrace.errors import TailraceError


@dataclass(frozen=True)
class Bench:
    folder: Path
    """Empty, and the target's own."""
    urls: dict[str, str]
    """Of a throwaway database, by the kind of server."""


class Target(ABC):
    """Inputs are Python literals that hold all that differs between runs, so that a saved one replays."""

    refusals: tuple[type[Exception], ...] = (TailraceError,)
    """And, for an inner parser, what its callers turn into a TailraceError."""
    samples: Sequence[Any]
    """Valid inputs, which must be accepted."""

    @abstractmethod
    def __init__(self, bench: Bench) -> None: ...

    @abstractmethod
    def mutated(self, sample: Any, dice: Random) -> Any: ...

    @abstractmethod
    def run(self, given: Any) -> None:
        """Parse it, and assert that the result is right."""


def require_valid(rows: pa.RecordBatch | pa.Table) -> None:
    """Arrow's own complaint is a ValueError, which would pass for a refusal."""
    try:
        rows.validate(full=True)
    except pa.ArrowInvalid as error:
        raise AssertionError(f"The rows are not valid: {error}") from error
