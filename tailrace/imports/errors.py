"""Why an import fails."""

from tailrace.errors import Retry, TailraceError
from tailrace.imports import limits


class BadFile(TailraceError):
    kind = "bad_file"
    remedy = "Correct the file; nothing was loaded."


class LocationRefused(TailraceError):
    """This user may not read from the location, or its server refuses."""

    kind = "place_refused"
    remedy = "Check the location and its login, or upload the file to a volume and load it from there."


class LocationUnreachable(TailraceError):
    kind = "place_unreachable"
    retry = Retry.BACKOFF
    remedy = "Check the address and that the server runs, and try again."


class Unreadable(Exception):
    """Raised by readers, which do not know the file's name. It becomes a BadFile."""

    def __init__(self, cause: str, remedy: str | None = None, line: int | None = None) -> None:
        super().__init__(cause)
        self.cause = cause
        self.remedy = remedy
        self.line = line

    def of(self, file: str) -> BadFile:
        return BadFile(f"{file}{'' if self.line is None else f', line {self.line}'}: {self.cause}", self.remedy)


class TooManyColumns(Unreadable):
    def __init__(self, line: int | None = None) -> None:
        super().__init__(f"there are more than {limits.COLUMNS:,} columns.", "Split the file by columns.", line)


def too_deep(line: int | None = None) -> Unreadable:
    return Unreadable(f"values are nested more than {limits.NESTING} deep.", "Flatten them.", line)


def too_long(line: int) -> Unreadable:
    return Unreadable(
        f"the record is longer than {limits.RECORD_BYTES // 2**20} MiB.",
        "Look for a quote or bracket that is never closed, or split the record.",
        line,
    )
