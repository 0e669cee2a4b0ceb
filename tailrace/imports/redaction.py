"""Taking the credentials of an import out of text that is shown or kept."""

import re

HIDDEN = "***"
# Patterns, not tokens: a statement with a misspelled option or an unclosed quote must be covered too.
_OPTION = re.compile(
    r"""(\b(?:\w*(?:secret|access|session|security)[_ ]?(?:key|token|id)\w*|aws_\w+|secret|token)\b["`]?\s*[=:>]*\s*)"""
    r"""((?:e?'(?:[^']|'')*+'?)+|"[^"]*"?|\$\$.*?(?:\$\$|\Z)|[^\s,;)]+)""",
    re.IGNORECASE | re.DOTALL,
)
_URL = re.compile(r"\b([a-z][a-z0-9]{1,8}://)((?:[^'\n]|'')*)", re.IGNORECASE)
_IMPORT = re.compile(r"://|\bcopy\b|\bendpoint\b|(?:secret|access)_key|security_token", re.IGNORECASE)


def redact(text: str, keep_length: bool = False) -> str:
    """Any SQL text without import credentials; equal to `text` if it has none.

    With `keep_length`, everything else stays in its line and column, for an error that points at a place.
    """

    def hide(secret: str) -> str:
        return re.sub(r"[^\n]", "*", secret) if keep_length else HIDDEN

    def option(match: re.Match[str]) -> str:
        value = match[2]
        is_closed = len(value) > 1 and value[0] == value[-1] == "'"
        return match[1] + (f"'{hide(value[1:-1])}'" if is_closed else hide(value))

    def url(match: re.Match[str]) -> str:
        user, place, query = _parts(match[2])
        return match[1] + (f"{hide(user)}@" if user else "") + place + (query[0] + hide(query[1:]) if query else "")

    return _OPTION.sub(option, _URL.sub(url, text)) if _IMPORT.search(text) else text


def without_credentials(url: str) -> str:
    """With no user part, query or fragment."""
    scheme, separator, rest = url.partition("://")
    return scheme + separator + _parts(rest)[1] if separator else url


def _parts(address: str) -> tuple[str, str, str]:
    """User, place and query. A password may hold an unescaped `/`, `?` or `#`, so it reaches to the last `@`."""
    has_user = re.match(r"[^/?#]*@|[^/?#:]*:(?!\d+(?:[/?#]|$)).*@", address)
    user, rest = (has_user[0][:-1], address[has_user.end() :]) if has_user else ("", address)
    place = re.split(r"[?#]", rest, maxsplit=1)[0]
    return user, place, rest[len(place) :]
