"""What the contract test needs to know of each type of sink: how to configure one, and how to read what it wrote."""

import socket

import pytest

from testbed.servers.base import eventually
from tests.sinks.feed.rig import events_in, replayed
from tests.sinks.feed.topics import Topics


class Harness:
    """A fresh destination for one test."""

    marks = ()
    """`pytest.mark.slow` if it starts a server."""
    is_exactly_once = True
    """Set it to False for a sink that has no `Sink.progress`. The tests then expect it to get some events twice."""

    def __init__(self, request, home):
        """`request` gives fixtures. `home` is the config's folder."""
        self.home = home

    def settings(self):
        """Return working settings for the sink's section, other than `type` and `tables`."""
        raise NotImplementedError

    def unusable_settings(self):
        """Return settings that load, but in which `tailrace check` must find exactly one problem.

        Put the word "canary" into every secret among them. The test fails if that word appears in the message.
        """
        raise NotImplementedError

    def rows(self, table):
        """Return the current rows of the table with this catalog entry, as the destination has them.

        If the destination keeps a history, replay it: return each row once with its latest values, and leave out the
        deleted rows. Return an empty list if nothing has been delivered yet. The order does not matter.

        Each row is a dict with exactly the table's columns: `id` (int), `region` (str) and `note` (str). One test later
        adds `size` (int) to one table. NULL is None. Leave out any column that the sink adds for its own use.
        """
        raise NotImplementedError

    def lose_progress(self, warehouse):
        """For a sink that is exactly once: delete the progress at the destination, and keep the rows."""
        raise NotImplementedError


class EventLogHarness(Harness):
    """For a destination that keeps the documented JSON events. It works out `rows` by replaying them."""

    def events(self):
        """Return the delivered events as dicts, with each table's in order. Drop repeated ones by their `id`."""
        raise NotImplementedError

    def rows(self, table):
        events = [event for event in self.events() if event["source"]["table"] == table.name]
        return list(replayed(events, [table.name])[table.name].values()) if events else []


class FileHarness(EventLogHarness):
    def settings(self):
        return {"path": "out"}

    def unusable_settings(self):
        return {"path": "tailrace.toml"}

    def events(self):
        return events_in(sorted(self.home.rglob("*.jsonl")))  # "archive" sorts before "out".

    def lose_progress(self, warehouse):
        (self.home / "out").rename(self.home / "archive")


class KafkaHarness(EventLogHarness):
    marks = pytest.mark.slow

    def __init__(self, request, home):
        self.topics = Topics(request.getfixturevalue("broker"))

    def settings(self):
        return {"bootstrap_servers": self.topics.address, "topic": self.topics.prefix + ".{database}.{table}"}

    def unusable_settings(self):
        return self.settings() | {"tls.ca_file": "absent.pem"}

    def events(self):
        return self.topics.events()

    def lose_progress(self, warehouse):
        admin = self.topics.admin
        (name,) = (name for name in admin.list_topics(timeout=30).topics if name.endswith(warehouse.id[:12]))
        admin.delete_topics([name])[name].result()
        eventually(lambda: name not in admin.list_topics(timeout=30).topics)


class WebhookHarness(EventLogHarness):
    is_exactly_once = False

    def __init__(self, request, home):
        self.receiver = request.getfixturevalue("receiver")
        self.not_listening = socket.socket()
        self.not_listening.bind(("127.0.0.1", 0))
        request.addfinalizer(self.not_listening.close)

    def settings(self):
        return {"url": self.receiver.url}

    def unusable_settings(self):
        return {"url": f"http://127.0.0.1:{self.not_listening.getsockname()[1]}/?token=canary"}

    def events(self):
        """As a receiver must, it drops the events whose id it has seen."""
        return list({event["id"]: event for event in self.receiver.accepted()}.values())


HARNESSES = {"file": FileHarness, "kafka": KafkaHarness, "webhook": WebhookHarness}
