import pytest

from tests.pipeline.console.flight.rig import Raw, adbc, address_in, flight_section


@pytest.fixture(scope="module")
def settings():
    return flight_section()


@pytest.fixture(scope="module")
def address(console, settings):
    return address_in(settings)


@pytest.fixture
def connection(address):
    with adbc(address) as opened:
        yield opened


@pytest.fixture
def cursor(connection):
    with connection.cursor() as opened:
        yield opened


@pytest.fixture
def raw(address):
    client = Raw(address)
    with client.client:
        yield client
