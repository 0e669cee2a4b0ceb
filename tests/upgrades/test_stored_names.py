"""What a renaming in Python must not change, and the range of versions that a format reads."""

import base64
import json
from dataclasses import dataclass
from pathlib import Path
from typing import get_args

import msgspec
import numpy as np
import pyarrow as pa
import pytest

from tailrace.base.formats import Format
from tailrace.base.stored_names import from_stored, stored_as, to_stored
from tailrace.errors import TailraceError, UnsupportedTable
from tailrace.stream.messages import Message
from tailrace_connectors.postgres.schema.definition import Definition
from tailrace_pipeline.transport.kafka import codec

# Each line has a message as the codec of commit 1609c98 wrote it, and the values that were put into it.
RELEASED = list(map(json.loads, Path(__file__).with_name("release-0.1.0-messages.jsonl").read_text().splitlines()))
# The same for the kinds of message that have been added since.
RELEASED += map(json.loads, Path(__file__).with_name("later-messages.jsonl").read_text().splitlines())


def described(value):
    if isinstance(value, np.ndarray):
        return value.tolist()
    return value.names if isinstance(value, pa.Schema) else value.to_pylist()


def assert_holds(found, expected):
    """A later release may have added fields."""
    if isinstance(expected, dict) and "type" in expected:
        for name, value in expected.items():
            assert_holds(found[name], value)
    elif isinstance(expected, list):
        for pair in zip(found, expected, strict=True):
            assert_holds(*pair)
    else:
        assert found == expected


@pytest.mark.parametrize("released", RELEASED, ids=lambda released: released["holds"]["type"])
def test_released_messages_keep_their_tags_names_and_values(released):
    message = codec.decode(base64.b64decode(released["encoded"]), Message)
    assert_holds(json.loads(msgspec.json.encode(message, enc_hook=described)), released["holds"])


def test_every_kind_of_message_has_a_sample():
    assert {kind.__struct_config__.tag for kind in get_args(Message)} == {line["holds"]["type"] for line in RELEASED}


def test_a_postgres_definition_keeps_its_names():
    names = "oid columns generated printed_arrays key key_order full_identity key_constraint leaves carriers layouts"
    assert list(Definition.model_fields) == [*names.split(), "item_types"]


def test_a_renamed_field_is_stored_under_its_earlier_name():
    @stored_as("id", high_watermark="ceiling")
    @dataclass
    class Chunk:
        id: int
        high_watermark: int = 0

    assert to_stored(Chunk(1, 2)) == {"id": 1, "ceiling": 2}
    assert from_stored(Chunk, {"ceiling": 2, "id": 1, "source": "shop"}) == Chunk(1, 2)
    with pytest.raises(TypeError, match='new_name="old_name"'):
        stored_as("id", "ceiling")(Chunk)


def test_a_format_reads_its_own_range():
    current = Format(version=3, oldest=2)
    assert current.load(Format(version=2, oldest=1).dump(a=1), "It")["a"] == 1
    for version in (1, 4):
        with pytest.raises(UnsupportedTable, match=f"version {version}, and this release reads versions 2 to 3"):
            current.load(Format(version=version, oldest=1).dump(), "It")


def test_every_error_states_its_own_kind():
    kinds = [TailraceError]
    for kind in kinds:
        kinds += kind.__subclasses__()
        assert "kind" in vars(kind), kind
