"""A Django project that applies its applications' migrations in rounds. It runs in an environment of its own.

Its arguments are a database's url and the number of upgrades. The first round installs each application's oldest
schema, and each further round upgrades all of them by an equal share of their migrations. After a round it puts rows
into the empty tables, prints how many migrations it has applied so far, and waits for a line of input.
"""

import contextlib
import itertools
import sys
import uuid
from collections.abc import Iterator
from datetime import UTC, date, datetime, time, timedelta
from typing import Any
from urllib.parse import urlsplit

import django
import pymysql
from django.conf import settings
from django.db import DatabaseError, connection, transaction

APPLICATIONS = [
    *(f"django.contrib.{name}" for name in ("admin", "auth", "contenttypes", "flatpages", "redirects", "sessions")),
    *(f"django.contrib.{name}" for name in ("sites", "messages", "staticfiles")),
    *(f"wagtail.{name}" for name in ("admin", "documents", "embeds", "images", "search", "users")),
    *(f"wagtail.contrib.{name}" for name in ("forms", "redirects")),
    *("wagtail", "taggit", "oauth2_provider", "allauth", "allauth.account", "allauth.socialaccount"),
]
ROWS = 3
_NUMBERS = itertools.count(1000)
_CONSTANTS = {
    "BooleanField": False,
    "BinaryField": b"\0",
    "DateField": date(2020, 1, 2),
    "DateTimeField": datetime(2020, 1, 2, tzinfo=UTC),
    "DurationField": timedelta(hours=1),
    "JSONField": {"content_type": 1, "title": 1},
    "TimeField": time(1, 2),
}


def main(url: str, upgrades: int) -> None:
    _configure(url)
    from django.db.migrations.executor import MigrationExecutor

    executor = MigrationExecutor(connection)
    executor.recorder.ensure_schema()
    graph = executor.loader.graph
    plans = [[key for key in graph.forwards_plan(leaf) if key[0] == leaf[0]] for leaf in graph.leaf_nodes()]
    state = executor._create_project_state()
    applied: set[tuple[str, str]] = set()
    for number in range(upgrades + 1):
        targets = [plan[(len(plan) - 1) * number // upgrades] for plan in plans]
        for key in (key for target in targets for key in graph.forwards_plan(target)):
            if key not in applied:
                state = executor.apply_migration(state, graph.nodes[key])
                applied.add(key)
                _write_to_altered_tables(state.apps, graph.nodes[key])
        _fill_empty_tables(state.apps)
        print(len(applied), flush=True)
        input()


def _configure(url: str) -> None:
    pymysql.install_as_MySQLdb()
    parts = urlsplit(url)
    database = {"NAME": parts.path[1:], "USER": parts.username, "HOST": parts.hostname, "PORT": parts.port}
    settings.configure(
        DATABASES={"default": {"ENGINE": f"django.db.backends.{parts.scheme}", **database}},
        INSTALLED_APPS=APPLICATIONS,
        MIDDLEWARE=["allauth.account.middleware.AccountMiddleware"],
        SECRET_KEY="not a secret",
        SITE_ID=1,
        STATIC_URL="/static/",
    )
    django.setup()


def _fill_empty_tables(apps: Any) -> None:
    """Try again for as long as that helps, because a table's foreign keys need rows in other tables."""
    models = [it for it in apps.get_models(include_auto_created=True) if it._meta.managed and not it._meta.proxy]
    # One of Wagtail's migrations fails unless its search index is empty.
    tables = [
        name for name in connection.introspection.table_names() if not name.startswith("wagtailsearch_indexentry")
    ]
    empty = [model for model in models if model._meta.db_table in tables and not model._base_manager.exists()]
    while True:
        for model, place in itertools.product(empty, range(ROWS)):
            with contextlib.suppress(DatabaseError, IndexError), transaction.atomic():
                model._base_manager.create(**dict(_values(model, place)))
        left = [model for model in empty if not model._base_manager.exists()]
        if left == empty:
            return
        empty = left


def _values(model: Any, place: int) -> Iterator[tuple[str, object]]:
    for field in model._meta.concrete_fields:
        kind = field.get_internal_type()
        if field.is_relation:
            parents = field.related_model._base_manager.order_by("pk")
            yield field.name, (parents.first() if field.null and not field.unique else _parent(field, parents, place))
        elif field.choices:
            yield field.name, field.flatchoices[0][0]
        elif kind in _CONSTANTS:
            yield field.name, _CONSTANTS[kind]
        elif kind == "UUIDField":
            yield field.name, uuid.UUID(int=next(_NUMBERS))
        elif kind == "TextField":  # Later migrations take some of these for JSON, and read these keys.
            yield field.name, f'{{"content_type": 1, "title": {next(_NUMBERS)}}}'
        elif "AutoField" not in kind and not getattr(field, "generated", False):
            yield field.name, str(next(_NUMBERS))[: field.max_length]


def _parent(field: Any, parents: Any, place: int) -> object:
    count = parents.count()
    if field.null and place >= count:
        return None
    return parents[place if field.unique else min(place, max(count - 1, 0))]


def _write_to_altered_tables(apps: Any, migration: Any) -> None:
    """Update a row of each table that the migration has changed, as the running application would."""
    for name in sorted({getattr(operation, "model_name", "") for operation in migration.operations}):
        with contextlib.suppress(LookupError):
            model = apps.get_model(migration.app_label, name)
            times = [it.name for it in model._meta.local_concrete_fields if it.get_internal_type() == "DateTimeField"]
            first = model._base_manager.filter(pk=model._base_manager.values_list("pk", flat=True).first())
            later = datetime.fromtimestamp(next(_NUMBERS) * 10**6, UTC)
            first.update(**dict.fromkeys(times[:1], later))


if __name__ == "__main__":
    main(sys.argv[1], int(sys.argv[2]))
