"""Running a script, statement by statement."""

import pyarrow as pa

from tailrace.errors import SqlError
from tailrace.sql.context import Context, Statement
from tailrace.sql.statements import parse_script


def run_script(script: str, context: Context) -> pa.RecordBatchReader:
    statements = parse_script(script)
    if not statements:
        raise SqlError("The script has no statement.", "Try SHOW TABLES.")
    for statement in statements[:-1]:
        for _ in _execute(statement, context):  # To its end, so that its errors stop the script.
            pass
    return _execute(statements[-1], context)


def _execute(statement: Statement, context: Context) -> pa.RecordBatchReader:
    result = statement.run(context)
    return result.to_reader() if isinstance(result, pa.Table) else result
