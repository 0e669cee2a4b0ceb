"""All that a deployment has stored, as text: decrypted, decompressed and decoded where Tailrace could do so."""

import base64
import contextlib
import json
import re
import struct
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import Any
from urllib.parse import unquote

import msgspec
import pyarrow as pa
import pyarrow.parquet as pq
import sqlalchemy as sa
from confluent_kafka import OFFSET_BEGINNING, Consumer, KafkaError, TopicPartition

from tailrace.catalog.catalog import TableEntry
from tailrace.catalog.schema.accounts import RUNS
from tailrace.catalog.schema.contents import SCHEMA
from tailrace.catalog.users import Users
from tailrace.config.file import load_config
from tailrace.crypto.keys import TABLE_KEY_PATH
from tailrace.delta.files import parquet
from tailrace.delta.log.actions import DataFile
from tailrace.delta.log.commit_info import decrypt_parameter
from tailrace.delta.table import DeltaTable
from tailrace.erasure.copies import CONSOLE_FOLDER
from tailrace.errors import DamagedData
from tailrace.index.cache.folder import KEYS, ROWS
from tailrace.index.cache.table_cache import file_id
from tailrace.ownership.generation import GenerationRecord
from tailrace.stream.messages import Message
from tailrace.stream.state import KnownTable, StreamState
from tailrace.warehouse.history.layout import FOLDER, history_table
from tailrace.warehouse.warehouse import Warehouse
from tailrace_pipeline.cli.shell_history import History
from tailrace_pipeline.console.jobs.temp_store import TempStore, decrypt_document
from tailrace_pipeline.console.jobs.worksheets import Worksheets
from tailrace_pipeline.transport.kafka import codec
from tailrace_pipeline.transport.kafka.frames import Assembler
from testbed.product import Product

Texts = Iterator[tuple[str, str]]
"""Each is a place, and something that it holds."""
_SEALED_PARAMETER = re.compile(r"tailrace-sealed:[^\"\\]+")
_ANYTHING = "unknown content"
_SEALED_STATISTICS = "tailrace.sealedStats"


def places_of(product: Product, *values: str) -> list[str]:
    """Return where any of the values is: in the warehouse, the catalog, the cache, a topic, or the product's folder.

    That folder has the logs and the files of sinks. The cache counts as holding all values of the files that it copies.
    The console's worksheets and results are searched too, and the shell's history.
    """
    with Warehouse(load_config(product.config)) as warehouse:
        texts = [*_tables(warehouse), *_catalog(warehouse), *_topics(warehouse), *_typed(warehouse)]
        texts += _cache(warehouse, dict(texts))
        texts += ((it.path, _unless_gone(warehouse.storage.get, it.path)) for it in warehouse.storage.walk())
    stored = product.home / "warehouse"
    others = (path for path in product.home.rglob("*") if path.is_file() and stored not in path.parents)
    texts += ((str(path.relative_to(product.home)), _unless_gone(Path.read_bytes, path)) for path in others)
    return sorted({place for place, text in texts if text is _ANYTHING or any(value in text for value in values)})


def _tables(warehouse: Warehouse) -> Texts:
    for entry in _entries(warehouse):
        table = warehouse.open_table(entry)
        for file in (it for it in table.storage.walk() if not it.is_draft):
            owner = history_table(table) if file.path.startswith(FOLDER) else table
            path = file.path.removeprefix(f"{FOLDER}/")
            place = f"{entry.folder}/{file.path}"
            if path.startswith("_delta_log/"):
                yield place, _log_file(owner, path)
            elif path.endswith(".parquet"):
                yield place, _data_file(owner, path)


def _data_file(table: DeltaTable, path: str) -> str:
    key = table.key if table.storage.get(path).endswith(b"PARE") else None
    with parquet.opened(table.storage, path, key) as source:
        return f"{source.read().to_pydict()} {source.metadata.to_dict()}"


def _log_file(table: DeltaTable, path: str) -> str:
    content = table.storage.get(path)
    if content.startswith(b"PAR1"):
        actions = pq.read_table(pa.BufferReader(content)).to_pylist(maps_as_pydicts="strict")
    else:
        actions = [json.loads(line) for line in content.splitlines() if line.startswith(b"{")]
    opened = [decrypt_parameter(sealed, table.key) for sealed in _SEALED_PARAMETER.findall(json.dumps(actions))]
    for file in _files_in(actions):
        # A commit also names files of the table's history, which has a key of its own.
        owners = [it for it in (table, history_table(table)) if it.storage.existing([TABLE_KEY_PATH])]
        count = len(opened)
        for owner in owners:
            with contextlib.suppress(DamagedData):
                sealed = file["tags"][_SEALED_STATISTICS]
                opened.append(_text(owner.key.decrypt_text(sealed, f"statistics of {unquote(file['path'])}")))
        assert len(opened) > count, f"statistics in {path} cannot be decrypted"
    return f"{actions} {opened}"


def _files_in(node: Any) -> Iterator[dict[str, Any]]:
    if isinstance(node, dict) and _SEALED_STATISTICS in (node.get("tags") or {}):
        yield node
    elif isinstance(node, dict | list):
        for child in node.values() if isinstance(node, dict) else node:
            yield from _files_in(child)


def _cache(warehouse: Warehouse, stored: dict[str, str]) -> Texts:
    """An entry copies a data file, and is named after it. One whose file is gone may hold anything, as may a run."""
    for entry in _entries(warehouse):
        files = warehouse.storage.child(entry.folder).walk()
        texts = {file_id(DataFile(it.path, {}, it.size)): stored.get(f"{entry.folder}/{it.path}") for it in files}
        for path in Path(warehouse.cache.of_table(entry.id)).glob("*"):
            copied = texts.get(path.name.split(".")[1]) if path.suffix in (KEYS, ROWS) else None
            yield f"cache/{path.name}", copied or _ANYTHING


def _catalog(warehouse: Warehouse) -> Texts:
    with warehouse.catalog.transaction() as connection:
        for name, table in SCHEMA.tables.items():
            yield f"catalog {name}", str(connection.execute(sa.select(table)).all())


def _typed(warehouse: Warehouse) -> Texts:
    users = [user.name for user in Users(warehouse.catalog).all()]
    for user in (None, *users):
        yield "shell history", " ".join(History(warehouse, user).entries())
    for user in users:
        yield "worksheets", str(Worksheets(warehouse, user).all())
    with warehouse.catalog.transaction() as connection:
        runs = connection.execute(RUNS.select().where(RUNS.c.outcome.is_not(None))).all()
    for run in runs:
        yield "worksheet runs", str(decrypt_document(warehouse, run.outcome, f"outcome of run {run.id}"))
    for file in warehouse.storage.child(CONSOLE_FOLDER).walk():
        store, _, part = file.path.partition("/")
        text = _ANYTHING
        for user in users:
            with contextlib.suppress(DamagedData):
                content = TempStore(warehouse, user, store).get(part)
                is_arrow = content.startswith(b"\xff" * 4)
                text = _spelled(pa.ipc.open_stream(content).read_all()) if is_arrow else _text(content)
        yield "console results", text


def _topics(warehouse: Warehouse) -> Texts:
    if not (kafka := warehouse.config.kafka):
        return
    generations = {name: GenerationRecord(warehouse.catalog, name).current() for name in warehouse.config.sources}
    scopes = {it.topic: it.scope(name) for name, it in generations.items() if it}
    settings = {"bootstrap.servers": kafka.bootstrap_servers, "group.id": "search", "enable.partition.eof": True}
    with contextlib.closing(Consumer(settings)) as consumer:
        for name, topic in consumer.list_topics(timeout=30).topics.items():
            for partition in topic.partitions if name.startswith(f"{kafka.topic_prefix}.") else ():
                records = list(_records(consumer, name, partition))
                if name in scopes:
                    contents = _messages(warehouse, scopes[name], [record.value() or b"" for record in records])
                elif name.endswith(".state") and (scope := scopes.get(name.removesuffix("state") + "stream")):
                    contents = _states(warehouse, scope, records)
                else:
                    contents = (str((it.key(), _text(it.value() or b""), it.headers())) for it in records)
                yield f"topic {name}", " ".join(contents)


def _records(consumer: Consumer, topic: str, partition: int) -> Iterator[Any]:
    consumer.assign([TopicPartition(topic, partition, OFFSET_BEGINNING)])
    while True:
        message = consumer.poll(60)
        assert message is not None, f"{topic} cannot be read"
        if error := message.error():
            assert error.code() == KafkaError._PARTITION_EOF, error
            return
        yield message


def _states(warehouse: Warehouse, scope: str, records: list[Any]) -> Iterator[str]:
    """Compaction has yet to remove the earlier records of each key, so they count too."""
    for record in (it for it in records if it.value()):
        is_head = record.key() == b"head"
        sealed = base64.b64decode(json.loads(record.value())["sealed"]) if is_head else record.value()
        content = warehouse.message_key.decrypt(sealed, f"Kafka state {scope}")
        yield _spelled(codec.decode(content, tuple[int, int, int, StreamState] if is_head else KnownTable))


def _messages(warehouse: Warehouse, scope: str, frames: list[bytes]) -> Iterator[str]:
    """A frame's header has its epoch and its number, after six other bytes."""
    if frames:
        epoch, sequence = struct.unpack_from(">QQ", frames[0], 6)
        assembler = Assembler(warehouse.message_key, scope, epoch, sequence)
        for content in filter(None, map(assembler.add, frames)):
            yield _spelled(codec.decode(content, Message))


def _spelled(node: Any) -> str:
    if isinstance(node, pa.Table | pa.RecordBatch):
        return str(node.to_pydict())
    if isinstance(node, msgspec.Struct):
        return _spelled(msgspec.structs.astuple(node))
    if isinstance(node, dict | list | tuple):
        return " ".join(map(_spelled, node.values() if isinstance(node, dict) else node))
    return str(node.to_pylist() if isinstance(node, pa.Array | pa.ChunkedArray) else node)


def _entries(warehouse: Warehouse) -> list[TableEntry]:
    return [*warehouse.catalog.tables(), *warehouse.catalog.tables(dropped=True)]


def _unless_gone(read: Callable[[Any], bytes], path: str | Path) -> str:
    """A daemon may delete a file that has just been listed."""
    with contextlib.suppress(FileNotFoundError):
        return _text(read(path))
    return ""


def _text(content: bytes) -> str:
    return content.decode(errors="replace")
