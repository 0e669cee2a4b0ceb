"""The section of a Postgres sink. It is apart from the sink so that loading a config does not import psycopg."""

from typing import Annotated, ClassVar, Self

from pydantic import AfterValidator, PlainValidator, ValidationInfo, model_validator

from tailrace.config.sinks import SinkSection, Start
from tailrace.config.values import LocalPath, secret_field, with_files_beside_config


def _postgres_url(url: str, info: ValidationInfo) -> str:
    if not url.startswith(("postgresql://", "postgres://")):
        raise ValueError("must start with postgresql://")
    return with_files_beside_config(url, info)


def _whole_start(given: object) -> str:
    if given not in ("earliest", "snapshot"):
        raise ValueError('must be "snapshot", because a copy needs all the rows of its table')
    return "snapshot"


class PostgresSinkConfig(SinkSection):
    keeps_copies: ClassVar[bool] = True

    start: Annotated[Start, PlainValidator(_whole_start)] = "snapshot"
    url: Annotated[str, AfterValidator(_postgres_url)] = secret_field(stand_in="postgresql://unset.invalid")
    password: str | None = secret_field(default=None, pattern=r"^[^\x00]*$")
    password_file: LocalPath | None = None

    @model_validator(mode="after")
    def _has_one_password(self) -> Self:
        if self.password is not None and self.password_file:
            raise ValueError("has both password and password_file; remove one of them")
        return self
