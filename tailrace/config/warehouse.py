"""The `[warehouse]` section."""

import contextlib
import os
import re
import tempfile
from pathlib import Path
from typing import Annotated, Self

from pydantic import AfterValidator, ByteSize, Field, PlainValidator, ValidationInfo, model_validator

from tailrace.config.clouds import Clouds, is_object_url
from tailrace.config.values import Duration, LocalPath, beside_config, with_files_beside_config

_OBJECT_URL = re.compile(r"\w+://[\w.-]{3,255}(/(?!\.\.?(/|$))[^/\x00-\x1f\x7f]+)*/?", re.ASCII)


def _place(text: object, info: ValidationInfo) -> Path | str:
    if not (isinstance(text, str) and "://" in text):
        return beside_config(text, info)
    if not (is_object_url(text) and _OBJECT_URL.fullmatch(text)):
        raise ValueError(
            "must be a path on this machine, s3://bucket/prefix, gs://bucket/prefix or az://container/prefix"
        )
    return text.rstrip("/")


def _catalog_url(url: str, info: ValidationInfo) -> str:
    # With one of these bare in a password, the rest of it would pass for the host, and be quoted in errors.
    if not re.fullmatch(r"postgres(ql)?://([^@/?#]*@)?[^@/?#]*(/[^@?#]*)?(\?[^@#]*)?", url):
        raise ValueError(
            "must be postgresql://user:password@host:5432/database, with any of @ / ? # % in a value percent-encoded"
        )
    return with_files_beside_config(url, info)


def _default_cache_dir() -> Path:
    # The XDG specification has a relative path ignored.
    home = Path(os.environ.get("XDG_CACHE_HOME", ""))
    with contextlib.suppress(RuntimeError):
        return (home if home.is_absolute() else Path.home() / ".cache") / "tailrace"
    return Path(tempfile.gettempdir(), f"tailrace-cache-{os.getuid()}")  # This user has no home folder.


class WarehouseConfig(Clouds):
    path: Annotated[Path | str, PlainValidator(_place)]
    """A local folder, or the URL of a folder in an object store."""
    catalog: Annotated[str, AfterValidator(_catalog_url)] | None = Field(default=None, repr=False)
    encryption: bool = True
    keep_dropped: Duration = Field("7d", validate_default=True)
    key_file: LocalPath = Field("tailrace.key", validate_default=True)
    cache_dir: LocalPath = Field(default_factory=_default_cache_dir)
    index_cache_size: ByteSize = Field("32GiB", validate_default=True, ge=0)
    row_cache_size: ByteSize = Field("4GiB", validate_default=True, ge=0)

    @property
    def is_remote(self) -> bool:
        return isinstance(self.path, str)

    @model_validator(mode="after")
    def _has_a_place_for_the_catalog(self) -> Self:
        if self.is_remote and self.catalog is None:
            raise ValueError('needs catalog = "postgresql://...", as its path is in an object store')
        return self
