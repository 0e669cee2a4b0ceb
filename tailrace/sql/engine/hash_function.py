"""`hash_value`, which gives the hash that `hash_columns` stores for a value."""

from collections.abc import Sequence
from itertools import pairwise

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.engine.context import Context
from tailrace.sql.engine.engine import Engine
from tailrace.sql.syntax.tokens import Token

_NAME = "hash_value"


def define_if_called(tokens: Sequence[Token], engine: Engine, context: Context, *, is_view: bool) -> None:
    """Whoever can hash a guess can test it against a table. So no other user's engine ever has the function."""
    if not any(name.value.lower() == _NAME and following.keyword == "(" for name, following in pairwise(tokens)):
        return
    if is_view:
        raise SqlError(f"A view cannot call {_NAME}.", "Run the function by itself, and put its result in the view.")
    context.require_owner(f"use {_NAME}")

    def hashes(values: pa.ChunkedArray) -> pa.ChunkedArray:
        if pa.types.is_nested(values.type):
            raise SqlError("An array or struct cannot be hashed as a whole.", f"Call {_NAME} on each of its items.")
        return context.warehouse.hasher.hashes(values)

    engine.define_function(_NAME, hashes, "VARCHAR")
