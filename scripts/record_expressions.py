"""Records what a real server answers to each expression in a file under tests/data/.

    python3 scripts/record_expressions.py postgres://user@localhost/db tests/data/expressions.postgres.txt
    python3 scripts/record_expressions.py mysql://user@localhost/db tests/data/expressions.mysql.txt

It rewrites the file in place, and makes only temporary tables. It needs psycopg and PyMySQL.
src/sql/expr/tests.rs describes the format.
"""

import itertools
import re
import sys
from collections.abc import Callable
from pathlib import Path
from urllib.parse import unquote, urlsplit

import psycopg
import pymysql

ARROW = " ⇒ "
REFUSED = "REFUSED"

# MySQL's documented default, which some builds change.
MYSQL_COLLATION = "utf8mb4_0900_ai_ci"
MYSQL_CONDITIONS = {
    1242: "cardinality_violation",
    1264: "numeric_value_out_of_range",
    1265: "invalid_text_representation",
    1292: "invalid_datetime_format",
    1365: "division_by_zero",
    1366: "invalid_text_representation",
    1406: "string_data_right_truncation",
    1690: "numeric_value_out_of_range",
    3140: "invalid_text_representation",
    3141: "invalid_text_representation",
    3143: "invalid_parameter_value",
    3149: "invalid_parameter_value",
    3158: "invalid_parameter_value",
}

# Runs a statement, and gives the text of its first value.
Run = Callable[[str], str]


class ServerError(Exception):
    """A failed statement, with the answer to record for it."""


def postgres(url: str) -> Run:
    connection = psycopg.connect(url, autocommit=True, options="-c TimeZone=UTC")

    def run(sql: str) -> str:
        try:
            cursor = connection.execute(sql.encode())
        except psycopg.Error as error:
            condition = re.sub(r"(?<!^)(?=[A-Z])", "_", type(error).__name__).lower()
            # Class 42 is what the server rejects before it runs anything.
            rejected = (error.sqlstate or "").startswith("42")
            raise ServerError(REFUSED if rejected else f"ERROR {condition}") from error
        return show(cursor.fetchone() if cursor.description else None)

    return run


def mysql(url: str) -> Run:
    parts = urlsplit(url)
    connection = pymysql.connect(
        host=parts.hostname,
        port=parts.port or 3306,
        user=parts.username,
        password=unquote(parts.password or ""),
        database=parts.path.lstrip("/"),
        init_command="SET time_zone = '+00:00'",
        collation=MYSQL_COLLATION,
        conv={},
        autocommit=True,
    )

    def run(sql: str) -> str:
        with connection.cursor() as cursor:
            try:
                cursor.execute(sql)
            except pymysql.Error as error:
                condition = MYSQL_CONDITIONS.get(error.args[0])
                raise ServerError(
                    f"ERROR {condition}" if condition else REFUSED
                ) from error
            return show(cursor.fetchone())

    return run


def show(row: tuple[object, ...] | None) -> str:
    if row is None or row[0] is None:
        return "NULL"
    return f"'{row[0].decode() if isinstance(row[0], bytes) else row[0]}'"


def record(lines: list[str], run: Run, as_text: str, table_options: str) -> list[str]:
    def declared(keyword: str) -> list[list[str]]:
        prefix = f"{keyword} "
        return [
            line.removeprefix(prefix).split(" = ", 1)
            for line in lines
            if line.startswith(prefix)
        ]

    variables = {name: literal for name, literal in declared("VARIABLE")}
    columns = declared("COLUMN")
    for name, labels in declared("ENUM"):
        run(f"CREATE TYPE pg_temp.{name} AS ENUM ({labels})")
    run(
        f"CREATE TEMPORARY TABLE t ({', '.join(column for column, _ in columns)}) {table_options}"
    )
    for row in zip(*(values.split("; ") for _, values in columns), strict=True):
        run(f"INSERT INTO t VALUES ({', '.join(row)})")
    run("CREATE TEMPORARY TABLE u AS SELECT * FROM t")
    numbers = itertools.count()

    def answer(question: str) -> str:
        sql = re.sub(
            r"(?<![:\w]):([a-z_]+)", lambda found: variables[found[1]], question
        )
        if not sql.startswith("STORE "):
            return run(f"SELECT {as_text.format(sql)} FROM t LIMIT 1")
        value, column_type = sql.removeprefix("STORE ").rsplit(" IN ", 1)
        table = f"stored_{next(numbers)}"
        run(f"CREATE TEMPORARY TABLE {table} (v {column_type}) {table_options}")
        run(f"INSERT INTO {table} VALUES ({value})")
        return run(f"SELECT {as_text.format('v')} FROM {table}")

    def answered(line: str) -> str:
        if not line or line.startswith(("# ", "COLUMN ", "VARIABLE ", "ENUM ")):
            return line
        question = line.split(ARROW)[0]
        try:
            return question + ARROW + answer(question)
        except ServerError as error:
            return question + ARROW + str(error)

    return [answered(line) for line in lines]


def main() -> None:
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    url, path = sys.argv[1], Path(sys.argv[2])
    lines = path.read_text(encoding="utf-8").splitlines()
    if url.startswith("mysql:"):
        lines = record(lines, mysql(url), "{}", f"COLLATE {MYSQL_COLLATION}")
    else:
        lines = record(lines, postgres(url), "({})::text", "")
    path.write_text("\n".join(lines) + "\n", encoding="utf-8")


if __name__ == "__main__":
    main()
