"""Hiding passwords and credentials in SQL text.

The text that most needs it is that of a statement which failed, so it may be misspelt or cut short, and no parser can
be used. One forgiving pattern splits it into pieces: strings, comments, words and signs. A secret is then whatever
follows the name in CREATE or ALTER USER, the value of an option whose name suggests one, or the login or query of a
URL. The values in the condition of an ERASE count as secrets too.

There are two strengths. `redact` is for errors, logs and history, where hiding too much does little harm, so it also
masks every string and comment near a secret. `without_credentials` is for scripts that are saved to be run again, so it
masks only what is certain, and leaves the values in a query alone.
"""

import difflib
import itertools
import re
from collections.abc import Iterable, Iterator, Sequence

MASK = "***"
_PIECE = re.compile(
    r"""(?P<comment>--[^\n]*|\#[^\n]*|/\*.*?(?:\*/|\Z))
    |(?P<string>[eE]'(?:\\.|''|[^'])*'?|'(?:''|[^'])*'?|\$(?P<tag>\w*)\$.*?(?:\$(?P=tag)\$|\Z))
    |(?i:from|list|remove)\s+@[\w."`]+/(?P<volume_path>[^\s;()'"`]*)
    |(?P<quoted>"(?:""|[^"])*"?|`[^`]*`?)|(?P<word>\w+)|\S""",
    re.VERBOSE | re.DOTALL,
)
_SECRET_WORD = re.compile(r"(?i)passw|secret|token|credential|identified|authorization|access_?key|key_?id|api_?key")
_IMPORT_OPTION = re.compile("(?i)access_key|secret_key|security_token")
_AFTER_LOGIN = r"[^?#]*(?:[?#](?P<query>.*[^'\"`]))?"
_URL = re.compile(rf"(?s)://(?P<login>.*@)?{_AFTER_LOGIN}")
_CERTAIN_URL = re.compile(rf"(?s)://(?P<login>(?![^:@/]*/).*@)?{_AFTER_LOGIN}")
"""Takes the `@` in `https://host/a@b.csv` for a part of the path."""
_AFTER_STRAY_QUOTE = re.compile(r"[^\s,;)][^\n']*(?=')")
"""The rest of a secret whose own quote was not doubled, which may pass for a comment or another statement."""
_PLAIN_IN_USER_STATEMENTS = frozenset({"WITH", "SET", "PASSWORD", "IDENTIFIED", "BY", "=", "NULL", "NOT", "ADMIN", ";"})
_WORDS_BEFORE_VALUES = frozenset({"SELECT", "VALUES", "WHERE", "UPDATE", "MERGE", "COMMENT"})
_ASSIGNED_SECRET = re.compile(
    r"(?i)(?:password|identified by|access_key|secret_key|security_token)[ =]*'((?:''|[^'])*)"
)
_URL_IN_COMMENT = re.compile(r"(?i)(?P<quoted>'[a-z][a-z0-9+]*://[^']*'?)|://\S+")
_SIGNED_URL = re.compile("(?i)@|sig|key")
_BEFORE_SECRET = re.compile("(?i)password|identified|access_key|secret_key|security_token")
_ERASE_IN_COMMENT = re.compile(r"(?is)\berase\s+from\s.*?\bwhere\s+(.+)")
_FIRST_WORD = re.compile(
    r"(?im)^(?:grant|revoke|select|show|describe|create|alter|drop|insert|update|delete|merge|copy|use)\b"
)
Piece = re.Match[str]


def redact(text: str, start: int = 0, stop: int | None = None) -> str:
    """Return the text from `start` to `stop`, with a mask in place of each secret."""
    stop = len(text) if stop is None else stop
    parts = []
    for secret in secrets_in(text):
        if secret.stop > start and secret.start < stop:
            parts += [text[start : secret.start], MASK]
            start = secret.stop
    return "".join([*parts, text[start:stop]])


def secrets_in(text: str, *, certain: bool = False) -> list[range]:
    """Return where the secrets are. Unless `certain` is set, the strings and comments near one count too."""
    return _joined(span for pieces in _statements(text) for span in _secrets_of(pieces, certain=certain))


def credentials_in(text: str) -> list[range]:
    """Return the secrets that a saved script must not keep, even in comments. A URL in a query is only a value."""
    spans: list[range] = []
    for pieces in _draft_statements(text):
        code = [piece for piece in pieces if not piece["comment"]]
        words = {piece[0].upper() for piece in code}
        if _after_user_name(code) is not None or _is_import(code) or words.isdisjoint(_WORDS_BEFORE_VALUES):
            spans += _secrets_of(code, certain=True)
        spans += _erased_values(pieces)
        for comment in (piece for piece in pieces if piece["comment"]):
            spans += (range(*found.span(1)) for found in _ASSIGNED_SECRET.finditer(text, *comment.span()))
            for url in _URL_IN_COMMENT.finditer(text, *comment.span()):
                if url["quoted"] or _SIGNED_URL.search(url[0]) or _SECRET_WORD.search(url[0]):
                    spans += _secrets_of_url(url, certain=True)
    return _joined(spans)


def without_credentials(text: str) -> str:
    for span in reversed(credentials_in(text)):
        text = text[: span.start] + MASK + text[span.stop :]
    return text


def lacks_credentials(text: str) -> bool:
    """Whether a mask stands where a statement needs a secret."""
    code = _PIECE.sub(lambda piece: " " if piece["comment"] else piece[0], text)
    return any(code[span.start : span.stop] == MASK for span in credentials_in(code))


def _statements(text: str) -> list[list[Piece]]:
    statements: list[list[Piece]] = [[]]
    for piece in _PIECE.finditer(text):
        statements[-1].append(piece)
        statements += [[]] if piece[0] == ";" else []
    return statements


def _draft_statements(text: str) -> list[list[Piece]]:
    """Split a script that is still being typed into statements.

    A secret's string ends with its line, and a line that begins with a verb starts a new statement. Otherwise a quote
    or `;` that is not typed yet would have all the lines below it masked.
    """
    statements: list[list[Piece]] = [[]]
    position = 0
    has_secret = False
    while piece := _PIECE.search(text, position):
        if has_secret and _FIRST_WORD.match(text, piece.start()):
            statements.append([])
            has_secret = False
        follows_name = any(_BEFORE_SECRET.fullmatch(before[0]) for before in statements[-1][-2:])
        if follows_name and piece["string"] and "\n" in piece[0]:
            piece = _PIECE.match(text, piece.start(), text.index("\n", piece.start())) or piece
        statements[-1].append(piece)
        position = piece.end()
        has_secret = has_secret or follows_name
        if piece[0] == ";":
            statements.append([])
            has_secret = False
    return statements


def _is_import(code: Sequence[Piece]) -> bool:
    is_creating = False
    for piece, following in itertools.pairwise(code):
        word = piece[0].upper()
        is_creating = word == "CREATE" or (is_creating and word != "SELECT")
        if word == "COPY" or (is_creating and word == "FROM" and following["string"]):
            return True
    return False


def _joined(spans: Iterable[range]) -> list[range]:
    joined: list[range] = []
    for span in sorted(filter(None, spans), key=lambda span: span.start):
        if joined and span.start <= joined[-1].stop:
            span = range(joined[-1].start, max(joined.pop().stop, span.stop))
        joined.append(span)
    return joined


def with_plain_volume_paths(text: str) -> str:
    """Replace each volume path by as many letters, so that the glob in `FROM @files/*.csv` opens no comment."""

    def plain(piece: Piece) -> str:
        path = piece["volume_path"] or ""
        return piece[0].removesuffix(path) + "x" * len(path)

    return _PIECE.sub(plain, text) if "@" in text else text


def unclosed_at(text: str) -> int:
    """Return where the last piece begins. A string or comment that is never closed takes up the rest of the text."""
    return max((piece.start() for piece in _PIECE.finditer(text)), default=0)


def _secrets_of(pieces: Sequence[Piece], *, certain: bool) -> Iterator[range]:
    code = [piece for piece in pieces if not piece["comment"]]
    yield from _erased_values(pieces)
    after_name = _after_user_name(code)
    names_secret = any(_SECRET_WORD.search(piece[0]) for piece in code if not piece["string"])
    has_url = any("://" in piece[0] for piece in code)
    if after_name is not None:
        yield from (_inside(piece) for piece in code[after_name:] if piece[0].upper() not in _PLAIN_IN_USER_STATEMENTS)
    if has_url or (names_secret and code[0][0].upper() in ("COPY", "CREATE", "PUT", "SET")):
        yield from _option_values(code)
    for piece in pieces:
        if "://" in piece[0]:
            yield from _secrets_of_url(piece, certain=certain)
        elif not certain and piece["string"] and (names_secret or has_url or after_name is not None):
            yield _inside(piece)
            if rest := _AFTER_STRAY_QUOTE.match(piece.string, piece.end()):
                yield range(piece.end() - 1, rest.end())
        if not certain and piece["comment"] and _SECRET_WORD.search(piece[0]):
            yield range(piece.start() + 2, piece.end() - 2 * piece[0].endswith("*/"))


def _erased_values(pieces: Sequence[Piece]) -> Iterator[range]:
    """Yield the strings and numbers of an ERASE, and all that is written of one in a comment."""
    code = [piece for piece in pieces if not piece["comment"]]
    words = [piece[0].upper() for piece in code]
    starts = (at for at, word in enumerate(words) if word == "ERASE" and (not at or words[at + 1 : at + 2] == ["FROM"]))
    start = next(starts, len(words))
    # In `SELECT a, erase FROM t` it is a column.
    if not (0 < start < len(words) and words[start - 1] in ("SELECT", ",", ".", "AS", "DISTINCT")):
        is_in_list = False
        for before, piece in itertools.pairwise(code[start:]):
            previous = before[0].upper()
            is_in_list = previous == "IN" or (is_in_list and previous not in (")", "SELECT", "FROM"))
            is_misquoted = piece["quoted"] and (is_in_list or previous in ("=", "LIKE", "ILIKE"))
            if piece["string"] or is_misquoted or piece[0][0].isdigit():
                yield _inside(piece)
            elif piece[0] == "*" and piece.string.startswith(MASK, piece.start()):
                yield range(piece.start(), piece.start() + len(MASK))
    for comment in (piece for piece in pieces if piece["comment"]):
        if found := _ERASE_IN_COMMENT.search(
            comment.string, comment.start(), comment.end() - 2 * comment[0].endswith("*/")
        ):
            yield range(*found.span(1))


def _secrets_of_url(piece: Piece, *, certain: bool) -> Iterator[range]:
    if url := (_CERTAIN_URL if certain else _URL).search(piece.string, *piece.span()):
        yield range(url.start("login"), url.end("login") - 1)  # Empty if there is none.
        yield range(*url.span("query"))


def _after_user_name(code: Sequence[Piece]) -> int | None:
    """Where the rest of a CREATE or ALTER USER begins, also if the statement before it lacks its `;`."""
    every = [piece[0].upper() for piece in code]
    pairs = enumerate(itertools.pairwise(every))
    start = next((at for at, pair in pairs if pair in (("CREATE", "USER"), ("ALTER", "USER"))), 0)
    words = every[start : start + 5]
    if len(words) < 3 or not difflib.get_close_matches(words[0], ("CREATE", "ALTER")):
        return None
    if not difflib.get_close_matches(words[1], ("USER", "ROLE"), cutoff=0.7):
        return None
    if start and "PASSWORD" not in every[start:] and "IDENTIFIED" not in every[start:]:
        return None  # As in `ALTER TABLE t ALTER user TYPE STRING`.
    name = start + (5 if words[2:] == ["IF", "NOT", "EXISTS"] else 2)
    return name if words[2] == "PASSWORD" else name + 1


def _option_values(code: Sequence[Piece]) -> Iterator[range]:
    """Yield the values of the options that name a secret, however they are quoted."""
    for number, piece in enumerate(code):
        if piece["string"] or "://" in piece[0] or not _SECRET_WORD.search(piece[0]):
            continue
        rest = code[number + 1 :]
        signs = next((at for at, other in enumerate(rest) if other[0] not in ("=", ">", ":")), len(rest))
        rest = rest[signs:]
        value = rest[: next((at for at, other in enumerate(rest) if other[0] in (",", ")", ";")), len(rest))]
        # Else it is a column, as in `(token STRING)`.
        if value and (signs or value[0]["string"] or value[0]["quoted"] or _IMPORT_OPTION.fullmatch(piece[0])):
            yield range(_inside(value[0]).start, _inside(value[-1]).stop)


def _inside(piece: Piece) -> range:
    """Return the piece's span without its quotes."""
    text = piece[0]
    opened = text[0] in "'\"`"
    return range(piece.start() + opened, piece.end() - (opened and len(text) > 1 and text[-1] == text[0]))
