"""The hosted services. They refuse SET PERSIST and have no my.cnf, and some keep binlogs by rules of their own."""

import contextlib
from enum import Enum

from tailrace_connectors.mysql.client.session import Session, StatementFailed, text_of

KEEP_BINLOGS = "Keep binlogs for longer than Tailrace may be down."

_SIGNS = (
    "SHOW GLOBAL VARIABLES WHERE variable_name LIKE 'cloudsql%'"
    " OR variable_name IN ('aurora_version', 'aad_auth_only', 'basedir', 'version', 'version_comment')"
)
_RDS_OBJECTS = (
    "SELECT 1 FROM information_schema.tables WHERE table_schema = 'mysql' AND table_name = 'rds_configuration'"
    " UNION SELECT 1 FROM information_schema.routines"
    " WHERE routine_schema = 'mysql' AND routine_name = 'rds_show_configuration'"
)
_RDS_RETENTION = "binlog retention hours"
_WEEK_HOURS = 168
_PARAMETER = '--parameters "ParameterName={name},ParameterValue={value},ApplyMethod=pending-reboot"'


class Service(Enum):
    RDS = "RDS"
    AURORA = "Aurora"
    CLOUD_SQL = "Cloud SQL"
    AZURE = "Azure"


_TO_SET = {
    Service.RDS: "Set it in the instance's parameter group, and reboot the instance:"
    f" aws rds modify-db-parameter-group --db-parameter-group-name GROUP {_PARAMETER}",
    Service.AURORA: "Set it in the cluster's parameter group, and reboot the writer:"
    f" aws rds modify-db-cluster-parameter-group --db-cluster-parameter-group-name GROUP {_PARAMETER}",
    Service.CLOUD_SQL: "Set the database flag. List the instance's other flags too, or this command clears them:"
    " gcloud sql instances patch INSTANCE --database-flags={name}={value}",
    Service.AZURE: "Set the server parameter: az mysql flexible-server parameter set"
    " --resource-group GROUP --server-name SERVER --name {name} --value {value}",
}
_TO_LOG = {
    Service.RDS: "Turn on automated backups, which turns on the binlog:"
    " aws rds modify-db-instance --db-instance-identifier INSTANCE --backup-retention-period 1 --apply-immediately",
    Service.AURORA: "Connect to the cluster's writer. There, binlog_format turns the binlog on. "
    + _TO_SET[Service.AURORA].format(name="binlog_format", value="ROW"),
    Service.CLOUD_SQL: "Turn on binary logging, which needs automated backups:"
    " gcloud sql instances patch INSTANCE --enable-bin-log",
    Service.AZURE: "Use a flexible server, whose binlog is always on.",
}


def service_of(session: Session) -> Service | None:
    """Tell the service by the server's variables or objects, or else by its address. None is a server of one's own."""
    found = {name: text_of(value).lower() for name, value in session.rows(_SIGNS)}
    version = f"{found.get('version')} {found.get('version_comment')}"
    host = session.address.host.lower()
    if "aurora_version" in found:
        return Service.AURORA
    if "aad_auth_only" in found or "azure" in version or host.endswith(".database.azure.com"):
        return Service.AZURE
    if "google" in version or any(name.startswith("cloudsql") for name in found):
        return Service.CLOUD_SQL
    is_rds = "rdsdbbin" in found.get("basedir", "") or host.endswith(".rds.amazonaws.com")
    return Service.RDS if is_rds or session.rows(_RDS_OBJECTS) else None


def how_to_set(session: Session, name: str, value: str | int, *, needs_restart: bool = False) -> str:
    """Return the remedy for a setting that is wrong."""
    if service := service_of(session):
        spelled = str(value).lower() if service is Service.CLOUD_SQL else value
        return _TO_SET[service].format(name=name, value=spelled)
    if needs_restart:
        return f"Put `{name} = {value}` in my.cnf and restart the server."
    setting = f"{name} = {value!r}"
    if session.is_mariadb:
        return f"Put `{setting}` in my.cnf, and run: SET GLOBAL {setting};"
    return f"Run: SET PERSIST {setting};"


def how_to_unset(session: Session, name: str) -> str:
    place = f"the server's settings in {service.value}" if (service := service_of(session)) else "my.cnf"
    return f"Remove {name} from {place} and restart the server."


def how_to_log(session: Session) -> str:
    if service := service_of(session):
        return _TO_LOG[service]
    return "Put `log_bin = binlog` in my.cnf, remove any `skip-log-bin`, and restart the server."


def how_to_keep_binlogs(session: Session) -> str:
    match service_of(session):
        case Service.RDS | Service.AURORA:
            call = f"CALL mysql.rds_set_configuration('{_RDS_RETENTION}', {_WEEK_HOURS});"
            return f"{KEEP_BINLOGS} As the master user, run: {call}"
        case None:
            return f"{KEEP_BINLOGS} Raise binlog_expire_logs_seconds."
    return f"{KEEP_BINLOGS} {how_to_set(session, 'binlog_expire_logs_seconds', _WEEK_HOURS * 3600)}"


def rds_retention_seconds(session: Session) -> float | None:
    """Return None if the user may not see it. Where it is not set, RDS deletes each binlog as soon as it can."""
    for statement in ("SELECT name, value FROM mysql.rds_configuration", "CALL mysql.rds_show_configuration()"):
        with contextlib.suppress(StatementFailed):
            hours = {text_of(name): value for name, value, *_ in session.rows(statement)}.get(_RDS_RETENTION)
            return float(hours or 0) * 3600
    return None
