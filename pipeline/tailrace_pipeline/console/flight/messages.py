"""The protobuf messages of Flight SQL, which pyarrow does not know. Only the fields that are used are declared."""

from typing import Any

from google.protobuf import any_pb2, descriptor_pb2, descriptor_pool, message_factory
from google.protobuf.message import DecodeError

from tailrace.errors import UsageError
from tailrace_pipeline.console.flight.statuses import Unsupported

Message = Any
_PACKAGE = "arrow.flight.protocol.sql"
_Field = descriptor_pb2.FieldDescriptorProto
_STATEMENT = {1: "string query", 2: "bytes transaction_id"}
_PREPARED = {1: "bytes prepared_statement_handle"}
_TABLE = {1: "string catalog", 2: "string db_schema", 3: "string table"}
_SCHEMAS = {1: "string catalog", 2: "string db_schema_filter_pattern"}
_FIELDS: dict[str, dict[int, str]] = {
    "CommandStatementQuery": _STATEMENT,
    "CommandStatementUpdate": _STATEMENT,
    "CommandPreparedStatementQuery": _PREPARED,
    "CommandPreparedStatementUpdate": _PREPARED,
    "TicketStatementQuery": {1: "bytes statement_handle"},
    "DoPutUpdateResult": {1: "int64 record_count"},
    "DoPutPreparedStatementResult": _PREPARED,
    "TableDefinitionOptions": {1: "int32 if_not_exist", 2: "int32 if_exists"},
    "CommandStatementIngest": {
        1: "TableDefinitionOptions table_definition_options",
        2: "string table",
        3: "string schema",
        4: "string catalog",
        5: "bool temporary",
        6: "bytes transaction_id",
        1000: "repeated bytes options",
    },
    "CommandGetSqlInfo": {1: "repeated uint32 info"},
    "CommandGetXdbcTypeInfo": {1: "int32 data_type"},
    "CommandGetCatalogs": {},
    "CommandGetTableTypes": {},
    "CommandGetDbSchemas": _SCHEMAS,
    "CommandGetTables": {
        **_SCHEMAS,
        3: "string table_name_filter_pattern",
        4: "repeated string table_types",
        5: "bool include_schema",
    },
    "CommandGetPrimaryKeys": _TABLE,
    "CommandGetImportedKeys": {},
    "CommandGetExportedKeys": {},
    "CommandGetCrossReference": {},
    "ActionCreatePreparedStatementRequest": _STATEMENT,
    "ActionCreatePreparedStatementResult": {**_PREPARED, 2: "bytes dataset_schema", 3: "bytes parameter_schema"},
    "ActionCancelQueryRequest": {1: "bytes info"},
    "ActionCancelQueryResult": {1: "int32 result"},
    # The rest belong to Flight itself, and are not packed. On the wire, a map is a list of entries.
    "CancelFlightInfoRequest": {1: "bytes info"},
    "CancelFlightInfoResult": {1: "int32 status"},
    "SessionOptionValue": {1: "string string_value"},
    "SessionOption": {1: "string key", 2: "SessionOptionValue value"},
    "SessionOptions": {1: "repeated SessionOption session_options"},
    "OptionErrorValue": {1: "int32 value"},
    "OptionError": {1: "string key", 2: "OptionErrorValue value"},
    "SetSessionOptionsResult": {1: "repeated OptionError errors"},
    "CloseSessionResult": {1: "int32 status"},
}


def _classes() -> dict[str, Any]:
    file = descriptor_pb2.FileDescriptorProto(name="flight_sql.proto", package=_PACKAGE, syntax="proto3")
    for name, fields in _FIELDS.items():
        message = file.message_type.add(name=name)
        for number, declaration in fields.items():
            *repeated, kind, field_name = declaration.split()
            field = message.field.add(name=field_name, number=number)
            if kind in _FIELDS:
                field.type_name = kind
            else:
                field.type = _Field.Type.Value(f"TYPE_{kind.upper()}")
            if repeated:
                field.label = _Field.LABEL_REPEATED
            else:  # Make it `optional`, so that an empty value can be told from none.
                field.proto3_optional = True
                field.oneof_index = len(message.oneof_decl)
                message.oneof_decl.add(name=f"_{field_name}")
    return message_factory.GetMessages([file], descriptor_pool.DescriptorPool())


_CLASSES = _classes()


def name_of(message: Message) -> str:
    return str(message.DESCRIPTOR.name)


def encode(name: str, **fields: object) -> bytes:
    return bytes(_CLASSES[f"{_PACKAGE}.{name}"](**fields).SerializeToString())


def decode(name: str, data: bytes) -> Message:
    return _parsed(_CLASSES[f"{_PACKAGE}.{name}"], data)


def pack(name: str, **fields: object) -> bytes:
    """Encode a message together with its name, as a protobuf `Any`."""
    packed = any_pb2.Any(type_url=f"type.googleapis.com/{_PACKAGE}.{name}", value=encode(name, **fields))
    return packed.SerializeToString()


def unpack(data: bytes) -> Message:
    packed = _parsed(any_pb2.Any, data)
    package, _, name = packed.TypeName().rpartition(".")
    if package != _PACKAGE:
        raise _unreadable()
    if name not in _FIELDS:
        raise Unsupported(f"Tailrace does not take {name[:100]}.", "Send the statement as SQL.")
    message = decode(name, packed.value)
    if getattr(message, "transaction_id", b""):
        raise no_transactions()
    return message


def no_transactions() -> Unsupported:
    return Unsupported("There are no transactions: each statement commits by itself.", "Turn autocommit on.")


def _parsed(kind: Any, data: bytes) -> Message:
    try:
        return kind.FromString(data)
    except DecodeError:
        raise _unreadable() from None


def _unreadable() -> UsageError:
    return UsageError("The request is not a message of Flight SQL.", "Use a Flight SQL driver, as for ADBC or JDBC.")
