import uuid

import pytest

pytest.register_assert_rewrite("tests.connectors.postgres.mirror")

from tailrace.config.sources import DatabaseSourceConfig  # noqa: E402
from tests.connectors.postgres.mirror import Mirror  # noqa: E402


@pytest.fixture
def database(request, servers):
    """Postgres 16, unless a test asks for other servers."""
    with servers(getattr(request, "param", "postgres")).database() as fresh:
        yield fresh


@pytest.fixture
def mirrors(database):
    made = []

    def make(url=None, *, of=database, **options):
        made.append(Mirror(of, url, **options))
        return made[-1]

    yield make
    for mirror in made:
        mirror.source.close()


@pytest.fixture
def mirror(mirrors):
    return mirrors()


class Account:
    """A role with the grants to keep a publication of its own, and the role that owns the application's tables."""

    password = "s3cret/p@ss"

    def __init__(self, database):
        suffix = uuid.uuid4().hex[:8]
        self.database = database
        self.user = f"cdc_{suffix}"
        self.owner = f"app_{suffix}"
        database.execute(
            f"CREATE ROLE {self.owner}",
            f"GRANT CREATE ON SCHEMA public TO {self.owner}",
            f"CREATE ROLE {self.user} LOGIN REPLICATION PASSWORD '{self.password}'",
            f"GRANT CREATE ON DATABASE {database.name} TO {self.user}",
            f"GRANT {self.owner} TO {self.user}",
        )

    def url(self, *, password="s3cret%2Fp%40ss", host="127.0.0.1", name=None, authority=None):
        server = self.database.server
        tls = f"sslmode=verify-full&sslrootcert={authority or server.authority.certificate}"
        return f"postgres://{self.user}:{password}@{host}:{server.port}/{name or self.database.name}?{tls}"

    def as_owner(self, *statements):
        self.database.execute(f"SET ROLE {self.owner}", *statements)


@pytest.fixture
def account(database):
    return Account(database)


@pytest.fixture
def follower(database, mirrors):
    """Make mirrors that follow the publication `theirs`, as a role that only reads."""
    reader = database.as_reader()
    database.execute("DROP PUBLICATION everything")

    def make(**options):
        section = DatabaseSourceConfig(url=reader.url, **{"publication": "theirs"} | options)
        return mirrors(reader.url, selects=section.selects, section=section)

    make.role = f"reader_{database.name}"
    make.url = reader.url
    return make
