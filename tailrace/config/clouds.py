"""The sections under `[warehouse]` that say how to reach an object store."""

import re
from typing import Annotated, Self

from pydantic import AfterValidator, Field, model_validator

from tailrace.config.values import LocalPath, Section

SECTIONS = {"s3": "s3", "gs": "gcs", "az": "azure"}
"""By the scheme of a URL, the name of its section."""


def is_object_url(text: str) -> bool:
    return "://" in text and text.partition("://")[0] in SECTIONS


def _endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", url, re.ASCII):
        raise ValueError('must be a server\'s address, such as "https://s3.example.com:9000"')
    return url.rstrip("/")


Credential = Annotated[str, Field(pattern=r"^[!-~]+$")]


class _Server(Section):
    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    ca_file: LocalPath | None = None


class S3Config(_Server):
    """Whatever is left out comes from the standard AWS_ variables."""

    region: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    access_key: Credential | None = Field(default=None, repr=False)
    secret_key: Credential | None = Field(default=None, repr=False)
    security_token: Credential | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _has_whole_keys(self) -> Self:
        if (self.access_key or self.secret_key or self.security_token) and not (self.access_key and self.secret_key):
            raise ValueError("needs both access_key and secret_key, or neither")
        return self


class GcsConfig(_Server):
    """Whatever is left out comes from Google's application default credentials."""

    service_account_file: LocalPath | None = None


class AzureConfig(_Server):
    """Whatever is left out comes from the standard AZURE_ variables."""

    account: str | None = Field(default=None, pattern=r"^[a-z0-9]+$")
    access_key: Credential | None = Field(default=None, repr=False)
    sas_token: Credential | None = Field(default=None, repr=False)

    @model_validator(mode="after")
    def _has_one_login(self) -> Self:
        if self.access_key and self.sas_token:
            raise ValueError("has both access_key and sas_token; remove one of them")
        return self


CloudConfig = S3Config | GcsConfig | AzureConfig


class Clouds(Section):
    s3: S3Config = S3Config()
    gcs: GcsConfig = GcsConfig()
    azure: AzureConfig = AzureConfig()

    def section_for(self, url: str) -> CloudConfig:
        section: CloudConfig = getattr(self, SECTIONS[url.partition("://")[0]])
        return section
