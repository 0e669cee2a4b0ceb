"""The `[flight]` section."""

from typing import Self

from pydantic import model_validator

from tailrace.base.plaintext import is_this_machine
from tailrace.config.console import Address, split_address
from tailrace.config.values import LocalPath, Section


class ServerTlsConfig(Section):
    certificate_file: LocalPath
    key_file: LocalPath


class FlightConfig(Section):
    listen: Address = "127.0.0.1:32010"
    tls: ServerTlsConfig | None = None
    allow_plaintext: bool = False

    @model_validator(mode="after")
    def _keeps_logins_secret(self) -> Self:
        if not (self.tls or self.allow_plaintext or is_this_machine(split_address(self.listen)[0])):
            raise ValueError(
                "would let other machines send passwords and read rows in clear."
                ' Set tls = { certificate_file = "…", key_file = "…" }, or allow_plaintext = true if you trust the'
                " network"
            )
        return self
