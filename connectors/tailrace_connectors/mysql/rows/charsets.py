"""Text in any of MySQL's character sets, as UTF-8.

A snapshot lets the server convert. Python's codecs lack some of its character sets and differ in others, so the log's
text is converted with tables that are asked of the server too.
"""

from collections import defaultdict
from collections.abc import Callable
from functools import cached_property
from typing import Final, NamedTuple

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from tailrace.base.kernels import BYTES, INT_GRID, INTS, called_with, lean_kernel
from tailrace_connectors.decoding.cells import as_text
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.rows.key_losses import not_utf8

BINARY: Final = 63
"""The collation of bytes that are not text."""

_AS_THEY_ARE = ("utf8mb4", "utf8mb3", "utf8", "binary")
_CODECS = {"utf16": "utf-16-be", "utf16le": "utf-16-le", "utf32": "utf-32-be"}
_NO_CHARACTER: Final = 0
_GB_SUPPLEMENT: Final = 2**30
"""Marks the start of one of gb18030's million characters beyond U+FFFF, which are numbered in order."""
_QUESTION_MARK: Final = 0x3F

# Every sequence of bytes that may be one character, as a big-endian number. `a` and `b` run over all bytes.
_ONE_BYTE = "SELECT n AS code FROM byte"
_TWO_BYTES = "SELECT a.n << 8 | b.n FROM byte a, byte b WHERE a.n >= 0x80"
_EUC_THREE_BYTES = "SELECT 0x8F0000 | a.n << 8 | b.n FROM byte a, byte b WHERE a.n >= 0x80 AND b.n >= 0x80"
_GB_FOUR_BYTES = """
    SELECT a.n << 24 | b.n << 16 | c.n << 8 | d.n FROM byte a, byte b, byte c, byte d
    WHERE a.n BETWEEN 0x81 AND 0x84 AND b.n BETWEEN 0x30 AND 0x39 AND c.n >= 0x81 AND d.n BETWEEN 0x30 AND 0x39
"""
_LONGER = {1: [], 2: [_TWO_BYTES], 3: [_TWO_BYTES, _EUC_THREE_BYTES], 4: [_TWO_BYTES, _GB_FOUR_BYTES]}

CodeTable = NDArray[np.int32]
"""A row of 256 for each prefix of a character, the empty one first. An entry is a code point plus one, or the
negated row of a longer prefix."""


class _CodeTables(NamedTuple):
    characters: CodeTable
    losses: CodeTable
    """Turns each character into `?` if it does not come back from Unicode as it was, and otherwise into a space."""


def utf8_text(values: pa.Array) -> pa.Array:
    """Bytes that are not UTF-8, such as the lone surrogates that ucs2 allows, become U+FFFD."""
    try:
        return as_text(values)
    except pa.ArrowInvalid:
        return pa.array([value and value.decode(errors="replace") for value in values.to_pylist()], pa.string())


class Charsets:
    def __init__(self, connect: Callable[[], Session]) -> None:
        self._connect = connect
        self._tables: dict[str, _CodeTables] = {}

    def decode(self, values: pa.Array, collation: int) -> pa.Array:
        """Turn a binary array into a string array."""
        if collation not in self._by_collation:
            raise ValueError(f"collation {collation} is unknown")
        charset, max_bytes = self._by_collation[collation]
        if charset in _AS_THEY_ARE:
            return utf8_text(values)
        if charset in _CODECS or charset == "ucs2":
            return utf8_text(_recoded(values, charset))
        return _transcoded(values, self._tables_of(charset, max_bytes).characters)

    def losses(self, values: pa.Array, collation: int) -> NDArray[np.bool_]:
        """Mark the values that `decode` may turn into the same text as others."""
        charset, max_bytes = self._by_collation[collation]
        if charset in _AS_THEY_ARE:
            return not_utf8(values)
        if charset in _CODECS or charset == "ucs2":
            return not_utf8(_recoded(values, charset))
        marks = _transcoded(values, self._tables_of(charset, max_bytes).losses)
        return np.asarray(pc.match_substring(marks, "?").fill_null(fill_value=False))

    def name_of(self, collation: int | None) -> str:
        """Return the name of a collation's character set, or the empty string if it is unknown."""
        return self._by_collation.get(collation or 0, ("", 0))[0]

    def decode_each(self, values: list[bytes], collation: int) -> list[str]:
        texts: list[str] = self.decode(pa.array(values, pa.binary()), collation).to_pylist()
        return texts

    def _tables_of(self, charset: str, max_bytes: int) -> _CodeTables:
        if charset not in self._tables:
            with self._connect() as session:
                self._tables[charset] = _code_tables(session, charset, max_bytes)
        return self._tables[charset]

    @cached_property
    def _by_collation(self) -> dict[int, tuple[str, int]]:
        with self._connect() as session:
            # MariaDB's collations that serve several character sets have an id for each.
            listed = "collation_character_set_applicability" if session.is_mariadb else "collations"
            found = session.rows(
                f"SELECT id, character_set_name, maxlen FROM information_schema.{listed}"
                " JOIN information_schema.character_sets USING (character_set_name)"
            )
        return {collation: (charset, max_bytes) for collation, charset, max_bytes in found}


def _transcoded(values: pa.Array, table: CodeTable) -> pa.Array:
    validity, offsets, data = values.buffers()
    bounds = np.frombuffer(offsets, np.int32, values.offset + len(values) + 1).copy()
    source = np.frombuffer(data or b"", np.uint8).copy()
    target = np.empty(3 * len(source), np.uint8)
    size = _transcode(source, bounds, table, target)
    buffers = [validity, pa.py_buffer(bounds), pa.py_buffer(target[:size].copy())]
    return pa.Array.from_buffers(pa.string(), len(values), buffers, offset=values.offset)


def _recoded(values: pa.Array, charset: str) -> pa.Array:
    return pa.array([value and _recode(value, charset) for value in values.to_pylist()], pa.binary())


def _recode(value: bytes, charset: str) -> bytes:
    if charset == "ucs2":  # Unlike UTF-16, it never pairs surrogates.
        value = np.frombuffer(value, ">u2").astype(">u4").tobytes()
        charset = "utf32"
    return value.decode(_CODECS[charset], "surrogatepass").encode(errors="surrogatepass")


def _code_tables(session: Session, charset: str, max_bytes: int) -> _CodeTables:
    # A single byte may stand for no character: it then converts to `?`, as it does in a SELECT.
    character = f"CONVERT(CHAR(code) USING {charset})"
    characters = session.rows(
        "WITH RECURSIVE byte (n) AS (SELECT 0 UNION ALL SELECT n + 1 FROM byte WHERE n < 255)"
        f" SELECT /*+ SET_VAR(cte_max_recursion_depth = 256) */ code, ORD(CONVERT({character} USING utf32)),"
        f" CAST(CONVERT(CONVERT({character} USING utf32) USING {charset}) AS BINARY) = CHAR(code)"
        f" FROM ({' UNION ALL '.join([_ONE_BYTE, *_LONGER[max_bytes]])}) codes"
        f" WHERE CHAR_LENGTH({character}) = 1 AND CAST({character} AS BINARY) = CHAR(code)"
    )
    points = {int(code): point for code, point, _ in characters}
    marks = {int(code): ord(" " if comes_back else "?") for code, _, comes_back in characters}
    return _CodeTables(_code_table(charset, points), _code_table(charset, marks))


def _code_table(charset: str, points: dict[int, int]) -> CodeTable:
    rows: dict[int, NDArray[np.int32]] = defaultdict(lambda: np.full(256, _NO_CHARACTER, np.int32))
    for code, point in points.items():
        rows[code >> 8][code & 0xFF] = point + 1
    if charset == "gb18030":
        for first in range(0x90, 0xE4):
            rows[first][0x30:0x3A] = _GB_SUPPLEMENT
    prefixes = sorted({prefix >> shift for prefix in rows for shift in (0, 8, 16, 24)})
    for row, prefix in enumerate(prefixes[1:], 1):
        rows[prefix >> 8][prefix & 0xFF] = -row
    return np.stack([rows[prefix] for prefix in prefixes])


@called_with(BYTES, INTS, INT_GRID, BYTES)
@lean_kernel
def _transcode(
    source: NDArray[np.uint8], bounds: NDArray[np.int32], table: CodeTable, target: NDArray[np.uint8]
) -> int:
    """Rewrites `bounds` to point into `target`, and returns how much of that is used."""
    at = int(bounds[0])
    size = 0
    bounds[0] = 0
    for value in range(1, len(bounds)):
        while at < bounds[value]:
            entry = int(table[0, source[at]])
            after = at + 1
            while entry < 0 and after < bounds[value]:
                entry = table[-entry, source[after]]
                after = after + 1
            if entry == _GB_SUPPLEMENT:
                tens = ((source[at] - 0x90) * 10 + source[at + 1] - 0x30) * 126 + source[at + 2] - 0x81
                point = 0x10000 + tens * 10 + source[at + 3] - 0x30
                at = at + 4
            elif entry > 0:
                point = entry - 1
                at = after
            else:
                point = _QUESTION_MARK
                at = at + 1
            more = (point >= 0x80) + (point >= 0x800) + (point >= 0x10000)
            target[size] = point if more == 0 else 0xFF80 >> more & 0xFF | point >> 6 * more
            for index in range(1, more + 1):
                target[size + index] = 0x80 | point >> 6 * (more - index) & 0x3F
            size += 1 + more
        bounds[value] = size
    return size
