"""Hosted services, which refuse ALTER SYSTEM and have their own ways to change a setting or to grant replication."""

from typing import Final, NamedTuple

from tailrace_connectors.postgres.client.session import Session


class Service(NamedTuple):
    """Its remedies. The defaults are those for a server that one runs oneself."""

    setting: str = "Run: ALTER SYSTEM SET {name} = {value};"
    reload: str = " SELECT pg_reload_conf();"
    restart: str = " then restart the server."
    logical: str = ""
    """How to get wal_level = logical, if not by that setting."""
    replication: str = "Run: ALTER ROLE {role} REPLICATION;"

    def how_to_set(self, name: str, value: str, *, needs_restart: bool = False) -> str:
        if name == "wal_level" and self.logical:
            return self.logical
        return self.setting.format(name=name, value=value) + (self.restart if needs_restart else self.reload)


_MANAGED: Final = Service(
    "Set {name} to {value} in the configuration that manages the server.", "", " Then restart the server."
)
_BY_ROLE: Final = {
    "rds_superuser": _MANAGED._replace(
        setting="Set {name} to {value} in the RDS parameter group (on Aurora, the cluster's).",
        logical="Set rds.logical_replication to 1 in the RDS parameter group (on Aurora, the cluster's), and reboot.",
        replication="Run: GRANT rds_replication TO {role};",
    ),
    "cloudsqlsuperuser": _MANAGED._replace(
        setting="Set the Cloud SQL instance's database flag {name} to {value}.",
        logical="Set the Cloud SQL instance's database flag cloudsql.logical_decoding to on, which restarts it.",
    ),
    "azure_pg_admin": _MANAGED._replace(setting="Set the server parameter {name} to {value} in Azure."),
    "supabase_admin": _MANAGED._replace(
        setting="Run: supabase postgres-config update --experimental --project-ref PROJECT --config {name}={value}",
        restart="",
    ),
    "neon_superuser": _MANAGED._replace(
        setting="Ask Neon's support to set {name} to {value}.",
        restart="",
        logical="Enable logical replication in the settings of the Neon project.",
        replication="Use a role that was created in Neon's console, CLI or API. Those may replicate.",
    ),
}
"""By a role that each server of the service has."""
_SIGNS: Final = """
SELECT ARRAY(SELECT role FROM unnest($1::text[]) role WHERE to_regrole(role) IS NOT NULL),
       current_setting('allow_alter_system', true) = 'off'
"""


def service_of(session: Session) -> Service:
    roles, refuses_alter_system = session.rows(_SIGNS, list(_BY_ROLE))[0]
    if not roles:
        return _MANAGED if refuses_alter_system else Service()
    return _BY_ROLE[roles[0]]
