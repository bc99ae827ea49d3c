#!/usr/bin/env python3
"""Runs scenarios on PostgreSQL or MySQL and on its model, and lists the verdicts that differ.

    scripts/with-servers.sh sh -c 'scripts/compare_verdicts.py target/release/racelab $RACELAB_TEST_POSTGRES'

A race that the model meets under load may not happen on a server, by chance. Then the schedule that
`check` finds is forced there instead. The exit code is 1 if any verdict still differs.
"""

import argparse
import json
import subprocess
import sys
from pathlib import Path
from typing import Any

SCENARIOS = Path(__file__).parent.parent / "scenarios"
# What a stock server and the `threads` engine can take.
CONNECTIONS = 80
WORKERS = 2000
# A load that would take longer is left out.
SECONDS = 300


class Refused(Exception):
    pass


def results(binary: str, *arguments: str) -> dict[str, dict[str, Any]]:
    ended = subprocess.run([binary, *arguments, "--format", "json"], capture_output=True, text=True, check=False)
    if not ended.stdout:
        raise Refused(ended.stderr.splitlines()[0])
    return {result["strategy"]: result for result in json.loads(ended.stdout)["results"]}


def differences(binary: str, url: str, file: Path) -> list[str]:
    """Prints what needed forcing, and returns what differs even so."""
    scenario = [str(file), "--model", "mysql" if url.startswith("mysql") else "postgres"]
    load = ["run", *scenario, "--set", f"connections={CONNECTIONS}"]
    if any((result["requests"] or 0) > WORKERS for result in results(binary, *load, "--engine", "sim").values()):
        load += ["--workers", str(CONNECTIONS), "--repeat", "10"]
    model = results(binary, *load, "--engine", "sim")
    if sum(result["elapsed_s"] or 0 for result in model.values()) > SECONDS:
        raise Refused(f"it would take more than {SECONDS} s")
    server = results(binary, *load, "--db", url)
    found = []
    for name, expected in model.items():
        if expected["verdict"] == server[name]["verdict"]:
            continue
        difference = f"{name} is {server[name]['verdict']} on the server and {expected['verdict']} on the model"
        schedule = results(binary, "check", *scenario, "-s", name)[name]["schedule"]
        forced = ["replay", *scenario, "-s", name, "--schedule", schedule, "--db", url]
        if schedule and results(binary, *forced)[name]["confirmation"] == "agrees":
            print(f"{file.stem}: {difference}, and both break when the race is forced")
        else:
            found.append(difference)
    return found


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("racelab")
    parser.add_argument("url")
    parser.add_argument("files", nargs="*", type=Path, default=sorted(SCENARIOS.rglob("*.toml")))
    args = parser.parse_args()
    agreed = differed = 0
    for file in args.files:
        try:
            found = differences(args.racelab, args.url, file)
        except Refused as refusal:
            print(f"{file.stem}: not run: {refusal}", flush=True)
            continue
        for difference in found:
            print(f"{file.stem}: DIFFERS: {difference}", flush=True)
        agreed, differed = agreed + (not found), differed + bool(found)
    print(f"{agreed} scenarios agree, and {differed} differ.")
    sys.exit(differed > 0)


if __name__ == "__main__":
    main()
