"""Whether the server would take our replication connection for a synchronous standby."""

import logging
import re
from typing import Final

from tailrace_connectors.postgres.client.session import Session
from tailrace_connectors.postgres.server.services import service_of

_SETTINGS: Final = "SELECT current_setting('synchronous_standby_names'), current_setting('application_name')"
_NAME: Final = re.compile(r'"((?:[^"]|"")*)"|([^\s,()"]+)')

log = logging.getLogger(__name__)


def is_listed(session: Session) -> bool:
    """Tell whether synchronous_standby_names matches us now. A reload may change that at any time."""
    standbys, application = session.rows(_SETTINGS)[0]
    names = {(bare or quoted.replace('""', '"')).lower() for quoted, bare in _NAME.findall(standbys)}
    return "*" in names or application.lower() in names


def warn_if_listed(session: Session) -> None:
    if not session.is_standby and is_listed(session):
        log.warning(
            "The Postgres setting synchronous_standby_names is '%s', which matches Tailrace's application_name '%s'."
            " Tailrace never acts as a synchronous standby, so no commit waits for it, but it must reconnect to"
            " advance its slot. Fix: list only the real standbys, by name. %s",
            *session.rows(_SETTINGS)[0],
            service_of(session).how_to_set("synchronous_standby_names", "'STANDBY_NAME'"),
        )
