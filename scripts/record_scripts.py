#!/usr/bin/env python3
"""Fill in a real server's answers to a file of interleavings.

    record_scripts.py URL FILE

The URL is a throwaway server: the tables and sequences that the file creates are dropped first.
Scripts are parted by an empty line, and have these lines:

    # what it shows
    isolation: repeatable read      read committed if there is none
    setup: SQL
    a: SQL => answer                the next step, for worker a, b, c or d; errors do not stop a worker
    a!timeout                       a step in which nothing happens until a's wait has run out

A step of a worker that is still waiting moves down to where it can run.
"""

import argparse
import json
import re
from concurrent.futures import Future
from decimal import Decimal
from pathlib import Path
from typing import Any

import psycopg
import pymysql
from record import ERRORS, Server

CONDITIONS = ERRORS | {
    "23P01": "exclusion_violation", "25P02": "in_failed_sql_transaction", "25006": "read_only_sql_transaction",
    "3B001": "invalid_savepoint_specification", "21000": "cardinality_violation",
    1305: "invalid_savepoint_specification", 1099: "object_not_in_prerequisite_state",
    1100: "object_not_in_prerequisite_state", 1792: "read_only_sql_transaction",
}


def whole(number: Decimal) -> int:
    return int(number)


class ScriptServer(Server):
    def __init__(self, url: str, text: str) -> None:
        super().__init__(url)
        # Children come after their parents, and must go before them.
        self.creations = list(dict.fromkeys(re.findall(r"CREATE (TABLE|SEQUENCE) (\w+)", text)))[::-1]

    def answer(self, worker: str, sql: str) -> str:
        cursor = self.workers[worker].cursor()
        try:
            cursor.execute(sql)
        except psycopg.Error as error:
            return CONDITIONS[error.sqlstate]
        except pymysql.Error as error:
            return CONDITIONS[error.args[0]]
        if cursor.description:
            return json.dumps(cursor.fetchall(), separators=(",", ":"), default=whole)
        return f"count {cursor.rowcount}" if sql.startswith(("INSERT", "REPLACE", "UPDATE", "DELETE")) else "ok"

    def waiting(self) -> int:
        """Count the waits for MySQL's table locks and named locks too."""
        if self.family == "postgres":
            return super().waiting()
        states = (process[6] or "" for process in self.ask("SHOW PROCESSLIST"))
        return super().waiting() + sum(state.endswith(" lock") for state in states)

    def prepare(self, setup: list[str], isolation: str) -> None:
        for worker, connection in self.workers.items():
            connection.close()
            self.workers[worker] = self.connect()
            scope = "SESSION CHARACTERISTICS AS" if self.family == "postgres" else "SESSION"
            self.answer(worker, f"SET {scope} TRANSACTION ISOLATION LEVEL {isolation}")
        for kind, name in self.creations:
            self.ask(f"DROP {kind} IF EXISTS {name} CASCADE")
        for sql in setup:
            self.ask(sql)

    def fill_in(self, script: str) -> str:
        lines = [line.partition(" => ")[0] for line in script.splitlines()]
        head = [line for line in lines if line.startswith(("#", "isolation: ", "setup: "))]
        todo = lines[len(head):]

        def values(key: str) -> list[str]:
            return [line.removeprefix(key) for line in head if line.startswith(key)]

        self.prepare(values("setup: "), next(iter(values("isolation: ")), "read committed"))
        steps: list[str] = []
        running: dict[str, tuple[int, Future[Any]]] = {}
        while step := next((line for line in todo if line[0] not in running or line[1] == "!"), None):
            todo.remove(step)
            steps.append(step)
            if step[1] == "!":
                running[step[0]][1].result()
            else:
                running[step[0]] = (len(steps), self.pool.submit(self.answer, step[0], step[3:]))
            self.settle([future for _, future in running.values()])
            for worker, (number, future) in list(running.items()):
                if future.done():
                    del running[worker]
                    wait = f" after step {len(steps)}" if number < len(steps) else ""
                    steps[number - 1] += f" => {future.result()}{wait}"
        assert not running, f"{head[0]}: a statement never ended"
        return "\n".join(head + steps)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("url")
    parser.add_argument("file", type=Path)
    args = parser.parse_args()
    text = args.file.read_text()
    server = ScriptServer(args.url, text)
    scripts = text.strip().split("\n\n")
    args.file.write_text("\n\n".join(map(server.fill_in, scripts)) + "\n")


if __name__ == "__main__":
    main()
