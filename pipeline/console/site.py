"""What the requests of one console process share."""

from starlette.requests import Request

from pipeline.console.credentials import Logins, Tokens
from pipeline.console.doorkeeper import Doorkeeper
from pipeline.console.workers import Workers
from tailrace.warehouse import Warehouse


class Site:
    def __init__(self, warehouse: Warehouse) -> None:
        self.warehouse, self.config = warehouse, warehouse.config.console
        self.logins, self.tokens = Logins(warehouse.catalog), Tokens(warehouse.catalog)
        self.doorkeeper, self.workers = Doorkeeper(warehouse), Workers(warehouse)

    def close(self) -> None:
        self.workers.close()


def site_of(request: Request) -> Site:
    site: Site = request.app.state.site
    return site
