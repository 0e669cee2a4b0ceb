"""Running a script: all of it is parsed first, and it stops at its first error."""

import contextlib
from collections.abc import Callable, Iterator, Sequence

import pyarrow as pa

from tailrace.errors import SqlError, TailraceError
from tailrace.sql.engine.context import Context, message_of
from tailrace.sql.statements.parsing import parse_statement
from tailrace.sql.syntax.error_mapping import explain
from tailrace.sql.syntax.parameters import Parameters, bind
from tailrace.sql.syntax.tokens import Token, split_statements


def run_script(
    script: str, context: Context, report: Callable[[str], None] | None = None, parameters: Parameters | None = None
) -> pa.RecordBatchReader:
    """Return the last statement's result. `report` gets what each of the others has to say."""
    return run_statements(bind(split_statements(script), parameters), context, report)


def run_statements(
    texts: Sequence[Sequence[Token]],
    context: Context,
    report: Callable[[str], None] | None = None,
    part: slice = slice(None),
) -> pa.RecordBatchReader:
    """Parse all of a script's statements, and run those of the `part`, which must hold at least one."""
    statements = []
    if not texts:
        raise SqlError("The script has no statement.", "Try SHOW TABLES.")

    @contextlib.contextmanager
    def explaining(number: int, *, is_running: bool) -> Iterator[None]:
        try:
            yield
        except TailraceError as error:
            explain(error, texts[number - 1], number, len(texts), is_running=is_running)
            raise

    for number, tokens in enumerate(texts, 1):
        with explaining(number, is_running=False):
            statements.append(parse_statement(tokens))
    for number, statement in list(enumerate(statements, 1))[part]:
        with explaining(number, is_running=True):
            result = statement.run(context)
            reader = result.to_reader() if isinstance(result, pa.Table) else result
            if number < len(statements):
                for _ in reader:  # Read to the end, so that an error in it stops the script.
                    pass
                if report and isinstance(result, pa.Table) and (remark := _remark_of(result)):
                    report(remark)
    context.tidy_up()
    return reader


def _remark_of(result: pa.Table) -> str | None:
    notes = result["notes"].drop_null().to_pylist() if "notes" in result.column_names else []
    return message_of(result.schema) or " ".join(notes)
