"""Clients of a console's Flight SQL: ADBC, and pyarrow's own for the calls that no driver would make."""

from pyarrow import flight

from tailrace_pipeline.console.flight import messages
from testbed.clients.flight import connect
from testbed.servers.base import free_port
from tests.pipeline.console.rig import PASSWORD

STALLS = "SELECT range AS n FROM range(1000000000000) WHERE range < 1000000 OR hash(range) = 1"
"""It gives some rows, and then works for hours."""
ENDLESS = "SELECT range AS n FROM range(1000000000000)"


def flight_section():
    return f'[flight]\nlisten = "127.0.0.1:{free_port()}"\n'


def address_in(settings):
    return settings.partition('listen = "')[2].partition('"')[0]


def adbc(address, user="writer", password=PASSWORD, **options):
    return connect(f"grpc://{address}", user, password, **options)


def rows(connection, query, parameters=None):
    with connection.cursor() as cursor:
        return cursor.execute(query, parameters).fetchall()


class Raw:
    def __init__(self, address, user="writer"):
        self.client = flight.connect(f"grpc://{address}")
        self.headers = [self.client.authenticate_basic_token(user, PASSWORD)]
        self.options = flight.FlightCallOptions(headers=self.headers)

    def info(self, name, **fields):
        return self.client.get_flight_info(descriptor(name, **fields), self.options)

    def query(self, text):
        return self.info("CommandStatementQuery", query=text)

    def get(self, info):
        return self.client.do_get(info.endpoints[0].ticket, self.options)

    def metadata(self, name, **fields):
        return self.get(self.info(name, **fields)).read_all().to_pylist()

    def act(self, kind, body=b""):
        return [result.body.to_pybytes() for result in self.client.do_action((kind, body), self.options)]

    def ingest(self, database, table, schema, **fields):
        modes = {"table_definition_options": {"if_not_exist": 1, "if_exists": 2}}
        command = descriptor("CommandStatementIngest", schema=database, table=table, **modes | fields)
        return self.client.do_put(command, schema, self.options)[0]


def descriptor(name, /, **fields):
    return flight.FlightDescriptor.for_command(messages.pack(name, **fields))
