import pytest
from pydantic import ValidationError

from tailrace.config.sources import DatabaseSourceConfig


@pytest.mark.parametrize(
    ("url", "keys", "problem"),
    [
        ("mysql://cdc@db/shop", {"publication": "theirs"}, "only for Postgres"),
        ("mysql://cdc@db/shop", {"slot": "ours"}, "only for Postgres"),
        ("postgresql://cdc@db/shop", {"publication": ""}, "1 to 63 bytes"),
        ("postgresql://cdc@db/shop", {"publication": "é" * 32}, "1 to 63 bytes"),
        ("postgresql://cdc@db/shop", {"publication": "two\nlines"}, "as pg_publication shows it"),
        ("postgresql://cdc@db/shop", {"slot": "Our-Slot"}, "lower-case letters"),
    ],
)
def test_a_name_that_the_server_could_not_have_is_refused(url, keys, problem):
    with pytest.raises(ValidationError, match=problem):
        DatabaseSourceConfig(url=url, **keys)
