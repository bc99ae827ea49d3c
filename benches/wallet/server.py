"""Serves wallet.py over HTTP, one request at a time, on one connection that stays open."""

import json
import os
from functools import cache
from http import HTTPStatus
from http.server import BaseHTTPRequestHandler, HTTPServer

import psycopg
import wallet

ROUTES = {"/transfer": wallet.transfer, "/transfer-unlocked": wallet.transfer_unlocked}


@cache
def connection() -> psycopg.Connection:
    return psycopg.connect(os.environ["DATABASE_URL"], autocommit=True)


class Handler(BaseHTTPRequestHandler):
    def do_POST(self) -> None:
        body = json.loads(self.rfile.read(int(self.headers["Content-Length"])))
        try:
            status = ROUTES[self.path](connection(), int(body["sender"]), int(body["recipient"]), int(body["amount"]))
        except LookupError:
            status = HTTPStatus.NOT_FOUND
            connection().rollback()
        except psycopg.Error as error:
            status = HTTPStatus.INTERNAL_SERVER_ERROR
            self.log_error("%s", error)
            connection().close()
            connection.cache_clear()
        self.send_response(status)
        self.send_header("Content-Length", "0")
        self.end_headers()


if __name__ == "__main__":
    HTTPServer(("127.0.0.1", int(os.environ["PORT"])), Handler).serve_forever()
