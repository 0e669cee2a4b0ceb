"""The `[warehouse]` section."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, ValidationInfo, model_validator

from tailrace.config.values import Duration, LocalPath, Section, beside_config, with_files_beside_config

_S3_URL = re.compile(r"s3://[\w.-]{3,255}(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f]+)*/?", re.ASCII)


def _place(text: object, info: ValidationInfo) -> Path | str:
    if not (isinstance(text, str) and "://" in text):
        return beside_config(text, info)
    if not _S3_URL.fullmatch(text):
        raise ValueError("must be a path on this machine, or s3://bucket/prefix")
    return text.rstrip("/")


def _catalog_url(url: str, info: ValidationInfo) -> str:
    # With one of these bare in a password, the rest of it would pass for the host, and be quoted in errors.
    if not re.fullmatch(r"postgres(ql)?://([^@/?#]*@)?[^@/?#]*(/[^@?#]*)?(\?[^@#]*)?", url):
        raise ValueError(
            "must be postgresql://user:password@host:5432/database, with any of @ / ? # % in a value percent-encoded"
        )
    return with_files_beside_config(url, info)


def _endpoint(url: str) -> str:
    if not re.fullmatch(r"https?://([\w.-]+|\[[0-9a-fA-F:]+\])(:\d{1,5})?(/[\w./-]*)?", url, re.ASCII):
        raise ValueError('must be a server\'s address, such as "https://s3.example.com:9000"')
    return url.rstrip("/")


def _default_cache_dir() -> Path:
    # The XDG specification has a relative path ignored.
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    with contextlib.suppress(RuntimeError):
        return (home if home.is_absolute() else Path.home() / ".cache") / "tailrace"
    return Path(tempfile.gettempdir(), f"tailrace-cache-{os.getuid()}")  # This user has no home folder.


Credential = Annotated[str, Field(pattern=r"^[!-~]+$")]


class S3Config(Section):
    """Whatever is left out comes from the standard AWS_ variables."""

    endpoint: Annotated[str, AfterValidator(_endpoint)] | None = None
    region: str | None = Field(default=None, pattern=r"^[A-Za-z0-9_-]+$")
    access_key: Credential | None = Field(default=None, repr=False)
    secret_key: Credential | None = Field(default=None, repr=False)
    security_token: Credential | None = Field(default=None, repr=False)
    ca_file: LocalPath | None = None

    @model_validator(mode="after")
    def _has_whole_keys(self) -> Self:
        if (self.access_key or self.secret_key or self.security_token) and not (self.access_key and self.secret_key):
            raise ValueError("needs both access_key and secret_key, or neither")
        return self


class WarehouseConfig(Section):
    path: Annotated[Path | str, PlainValidator(_place)]
    """A local folder, or the text of an s3:// URL."""
    catalog: Annotated[str, AfterValidator(_catalog_url)] | None = Field(default=None, repr=False)
    s3: S3Config = S3Config()
    encryption: bool = True
    keep_dropped: Duration = Field("7d", validate_default=True)
    key_file: LocalPath = Field("tailrace.key", validate_default=True)
    cache_dir: LocalPath = Field(default_factory=_default_cache_dir)
    index_cache_size: ByteSize = Field("32GiB", validate_default=True, ge=0)
    row_cache_size: ByteSize = Field("4GiB", validate_default=True, ge=0)

    @property
    def is_on_s3(self) -> bool:
        return isinstance(self.path, str)

    @model_validator(mode="after")
    def _has_a_place_for_the_catalog(self) -> Self:
        if self.is_on_s3 and self.catalog is None:
            raise ValueError('needs catalog = "postgresql://...", as its path is on S3')
        return self
