"""How long a server keeps its binlogs."""

from tailrace.errors import SourceRefused
from tailrace_connectors.mysql.client.session import Session
from tailrace_connectors.mysql.server.hosting import Service, how_to_keep_binlogs, rds_retention_seconds, service_of
from tailrace_connectors.mysql.server.preflight import grant
from tailrace_connectors.source import BinlogRetention

_RISK = "so any pause of Tailrace can cost a re-read of every table"


def retention_of(session: Session) -> BinlogRetention:
    service = service_of(session)
    if service in (Service.RDS, Service.AURORA):
        seconds = rds_retention_seconds(session)
        if seconds is None:
            cause = f"The user cannot see how long {service.value} keeps binlogs. By default it keeps none, {_RISK}."
            problem = SourceRefused(cause, grant(session, "SELECT", "mysql.rds_configuration"))
            return BinlogRetention(None, session.now(), problem)
    else:
        # Not every release has every variable.
        found = dict(session.rows("SHOW GLOBAL VARIABLES LIKE '%expire_logs%'"))
        seconds = float(found.get("binlog_expire_logs_seconds", 0)) or float(found.get("expire_logs_days", 0)) * 86_400
        # Elsewhere 0 means for ever.
        if service is not Service.AZURE and (not seconds or found.get("binlog_expire_logs_auto_purge") == "OFF"):
            return BinlogRetention(None, session.now())
    if service and not seconds:
        cause = f"{service.value} deletes each binlog as soon as it can, {_RISK}."
        return BinlogRetention(0, session.now(), SourceRefused(cause, how_to_keep_binlogs(session)))
    return BinlogRetention(seconds, session.now())
