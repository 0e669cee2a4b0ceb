import pytest
from pydantic import ValidationError

from tailrace.config.file import parse_config
from tailrace.config.sources import DatabaseSourceConfig
from tailrace.errors import ConfigError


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


def test_two_sources_may_name_one_slot_only_on_different_servers(tmp_path):
    def parse(second_host):
        sources = [
            f'[sources.{name}]\nurl = "postgresql://{name}@{host}/{name}"\nslot = "ours"'
            for name, host in (("a", "db"), ("b", second_host))
        ]
        return parse_config("\n".join(['[warehouse]\npath = "w"', *sources]), tmp_path / "tailrace.toml")

    assert list(parse("db:5433").sources) == ["a", "b"]
    with pytest.raises(ConfigError, match="sources a and b name the same slot"):
        parse("db")
