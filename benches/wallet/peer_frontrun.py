"""Explores the handlers of wallet.py with frontrun 0.8, for comparison.

    pip install 'frontrun[sql]==0.8.0' 'psycopg[binary]'
    frontrun python peer_frontrun.py URL WORKERS [--bug]

URL must name a scratch database: its tables are replaced.

The settings are the fastest that were found. Workers are threads, because frontrun's process mode gives no verdict
once a row lock is contended. Each execution connects afresh and binds parameters in the client, which both cut the
number of executions: with server-side binding, frontrun also counts the statements as conflicting socket writes.
"""

import argparse
import time
from functools import partial
from pathlib import Path

import frontrun  # type: ignore[import-not-found, import-untyped, unused-ignore]
import psycopg
import wallet

SHOP = 5
DROP = "DROP TABLE IF EXISTS ledger, wallet, user_settings, app_user;"
RESET = "DELETE FROM ledger; UPDATE wallet SET balance = 100; SELECT setval('ledger_id_seq', 1, false)"
ALL_PAID = "SELECT (SELECT sum(balance) FROM wallet) = 500 AND (SELECT count(*) FROM ledger) = %s"


def pay(url: str, sender: int, bug: bool, _state: object) -> None:
    transfer = wallet.transfer_unlocked if bug else wallet.transfer
    db = psycopg.connect(url, autocommit=True, cursor_factory=psycopg.ClientCursor)
    try:
        transfer(db, sender, SHOP, 10)
    finally:
        db.close()


def main() -> None:
    parser = argparse.ArgumentParser(description="Explores the wallet handlers with frontrun.")
    parser.add_argument("url")
    parser.add_argument("workers", type=int, choices=range(2, SHOP))
    parser.add_argument("--bug", action="store_true", help="explore the twin that takes no locks")
    parser.add_argument("--seconds", type=float, default=120, help="give up after this long")
    args = parser.parse_args()

    with psycopg.connect(args.url, autocommit=True) as db:
        db.execute(DROP + Path(__file__).with_name("schema.sql").read_text())
        start, cpu_start = time.monotonic(), time.process_time()
        result = frontrun.explore(
            setup=lambda: db.execute(RESET).close(),
            workers=[partial(pay, args.url, sender, args.bug) for sender in range(1, args.workers + 1)],
            invariant=lambda _: db.execute(ALL_PAID, (args.workers,)).fetchone() == (True,),
            preemption_bound=None,
            reproduce_on_failure=0,
            total_timeout=args.seconds,
            warn_nondeterministic_sql=False,  # psycopg has no lastrowid, and no handler reads a ledger id.
        )
        seconds, cpu = time.monotonic() - start, time.process_time() - cpu_start

    if result.property_holds is False:
        verdict = "broken"
    else:  # A search that runs out of time also reports that the property holds.
        verdict = "safe" if result.property_holds and seconds < args.seconds else "unfinished"
    print(f"{verdict}: {result.num_explored} executions in {seconds:.2f} s ({cpu:.2f} s of CPU)")


if __name__ == "__main__":
    main()
