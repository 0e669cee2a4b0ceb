"""What a failed request to an object store means to the user, and whether to wait it out.

The library's errors are never passed on: they quote the server's answer, which can quote the security token.
"""

import re

from obstore.exceptions import PreconditionError

from tailrace.errors import StorageError
from tailrace.storage.base import KeysRefused
from tailrace.storage.clouds import Cloud

NO_BUCKET = ("NoSuchBucket", "ContainerNotFound")
_BUSY_STATUSES = ("408", "429", "500", "502", "503", "504")
_BUSY_CODES = ("RequestTimeout", "SlowDown", "InternalError")
"""These also come with other statuses, such as the 200 of a request that deletes many files."""
_ROLE_REQUEST = re.compile(r"/latest/api/token|/computeMetadata/|/metadata/identity/")
"""Where each cloud's machines ask for the keys of their role."""
_BROKEN_OFF = re.compile(r"HttpError \{\s*kind: (Interrupted|Request|Timeout),")
"""The request was sent on a connection, and got no whole answer. A server that cannot be reached has another kind."""


class ServerBusy(StorageError):
    """The server asked us to slow down, or broke off a request. The same request is likely to succeed soon."""

    kind = "storage_error"


def answer_in(error: Exception) -> tuple[str, str]:
    """The HTTP status and the server's code for the error; each is empty if the server gave none."""
    status, code = (re.search(form, str(error)) for form in (r"status code: (\d{3})", r"<Code>(\w+)</Code>"))
    return status[1] if status else "", code[1] if code else ""


def explained(error: Exception, what: str, cloud: Cloud) -> StorageError:
    status, code = answer_in(error)
    answered = f"{what}: the server answered {status} {code}".rstrip() + "."
    if code in NO_BUCKET:
        return StorageError(f"{what}: there is no such bucket.", "Make the bucket, or correct its name.")
    if code in ("AuthorizationHeaderMalformed", "PermanentRedirect") or "redirect without LOCATION" in str(error):
        return StorageError(f"{what}: the bucket is in another region.", "Set region under [warehouse.s3].")
    if code == "RequestTimeTooSkewed":
        return StorageError(answered, "Set this machine's clock.")
    if status in ("401", "403") or "Token" in code:
        return KeysRefused(answered, cloud.keys_remedy)
    if isinstance(error, PreconditionError):
        return StorageError(f"{what}: it was replaced meanwhile.", "Try again.")
    if isinstance(error, ValueError):
        return StorageError(f"{what}: the store cannot have that path.", "Leave out control characters, // and /./ .")
    if _ROLE_REQUEST.search(str(error)):
        return KeysRefused(f"{what}: no keys are set, and this machine has no role.", cloud.keys_remedy)
    if status in _BUSY_STATUSES or code in _BUSY_CODES:
        return ServerBusy(answered, "Check the server's health and load.")
    if status:
        return StorageError(answered, "Check the server's health and free space.")
    if _BROKEN_OFF.search(str(error)):
        return ServerBusy(
            f"{what}: no answer from the server, as the connection broke or timed out.", cloud.endpoint_remedy
        )
    return StorageError(f"{what}: no answer, or no trusted certificate, from the server.", cloud.endpoint_remedy)
