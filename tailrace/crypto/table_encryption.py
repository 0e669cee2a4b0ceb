"""What a table's properties say of its encryption, which may have been turned on or off since the table was made.

Earlier versions and the change feed still read the files from before such a change, so one table can have files of both
kinds. A file's own bytes must not decide which kind it is, or a clear file could be put in place of an encrypted one.
Its name does, which the signed log records. From the first change on, every new file has its kind in its name. A file
without that mark is of the kind that the table was made with.
"""

from collections.abc import Iterable, Mapping

from tailrace.base import formats
from tailrace.errors import DamagedData

ENCRYPTION_PROPERTY = "tailrace.encryption.version"
FIRST_ENCRYPTED_PROPERTY = "tailrace.encryption.firstVersion"
"""The first version that was encrypted. Only a table whose encryption has been changed has this property."""
_OWN = ENCRYPTION_PROPERTY, FIRST_ENCRYPTED_PROPERTY
_ENCRYPTED_SUFFIX = ".encrypted.parquet"
_CLEAR_SUFFIX = ".clear.parquet"

Properties = Mapping[str, str]


def is_encrypted(properties: Properties) -> bool:
    return ENCRYPTION_PROPERTY in properties


def has_changed(properties: Properties) -> bool:
    return FIRST_ENCRYPTED_PROPERTY in properties


def signed_since(properties: Properties) -> int | None:
    """Return the version from which the log is signed. It stays so for good, as earlier versions rely on it."""
    if not has_changed(properties):
        return 0 if is_encrypted(properties) else None
    if not (text := properties[FIRST_ENCRYPTED_PROPERTY]).isdecimal():
        raise DamagedData(f"The property {FIRST_ENCRYPTED_PROPERTY} is damaged.", "Restore the log from a backup.")
    return int(text)


def for_new_table(*, encrypted: bool) -> dict[str, str]:
    return {ENCRYPTION_PROPERTY: str(formats.TABLE_ENCRYPTION.version)} if encrypted else {}


def changed(properties: Properties, version: int, *, encrypted: bool) -> dict[str, str]:
    """Return the properties of `version`, which turns encryption on or off."""
    first = signed_since(properties)
    mark = {FIRST_ENCRYPTED_PROPERTY: str(version if first is None else first)}
    return kept(properties, for_new_table(encrypted=encrypted) | mark)


def kept(properties: Properties, current: Properties) -> dict[str, str]:
    """Return the properties with the encryption of `current` in place of their own."""
    others = {name: value for name, value in properties.items() if name not in _OWN}
    return others | {name: current[name] for name in _OWN if name in current}


def file_suffix(properties: Properties) -> str:
    if not has_changed(properties):
        return ".parquet"
    return _ENCRYPTED_SUFFIX if is_encrypted(properties) else _CLEAR_SUFFIX


def is_encrypted_file(properties: Properties, path: str) -> bool:
    if path.endswith((_ENCRYPTED_SUFFIX, _CLEAR_SUFFIX)) and has_changed(properties):
        return path.endswith(_ENCRYPTED_SUFFIX)
    return signed_since(properties) == 0


def require_files_alike(properties: Properties, paths: Iterable[str], location: str) -> None:
    """All files of one version are of its own kind. An unsigned entry from before a change could claim otherwise."""
    if has_changed(properties):
        suffix = file_suffix(properties)
        if stray := next((path for path in paths if not path.endswith(suffix)), None):
            raise DamagedData(f"The log of {location} has {stray}, which does not fit the table's encryption.")
