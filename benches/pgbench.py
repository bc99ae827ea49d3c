"""Holds racelab to a real server, and prints Markdown tables.

    cargo build --release
    scripts/with-servers.sh python3 benches/pgbench.py target/release/racelab

`rate` runs the counter benchmark, without its sleep, beside `pgbench -M prepared`. `prediction` runs
`calibrate`, and then three scenarios on the server and on the virtual clock. Use an idle machine.
"""

import argparse
import json
import os
import re
import statistics
import subprocess
import tempfile
import uuid
from dataclasses import dataclass
from pathlib import Path
from typing import Any

MODELS = Path(__file__).parent / "models"
CONNECTIONS = 8
COUNTERS = 1000
ROUNDS = 3

PICK = f"\\set pick random(1, {COUNTERS})\n"
PGBENCH = {
    "naive": PICK + """SELECT n FROM counter WHERE id = :pick \\gset
UPDATE counter SET n = :n + 1 WHERE id = :pick;
""",
    "pessimistic": PICK + """BEGIN;
SELECT n FROM counter WHERE id = :pick FOR UPDATE \\gset
UPDATE counter SET n = :n + 1 WHERE id = :pick;
COMMIT;
""",
}

# Each scenario's `rows` are many at low contention, and few at high.
SCENARIOS = {"counter": "counters", "transfer": "accounts", "order": "products"}
CONTENTION = {"low": 1000, "high": 2}
STRATEGIES = ["pessimistic", "occ", "queue"]
WORKERS = 8
# Two strategies that are closer than this have no order to get right.
TIE = 0.05


@dataclass
class Bench:
    binary: str
    url: str
    seconds: float

    def racelab(self, *arguments: str) -> list[dict[str, Any]]:
        results: list[dict[str, Any]] = json.loads(output(self.binary, *arguments, "--format", "json"))["results"]
        return results

    def throughput(self, arguments: list[str], workers: int, repeat: int) -> float:
        return float(self.racelab("run", *arguments, "-w", str(workers), "--repeat", str(repeat))[0]["throughput"])

    def repeat_for(self, rate: float, workers: int) -> int:
        return max(20, round(rate * self.seconds / workers))

    def pgbench(self, script: Path) -> float:
        schema = f"pgbench_{uuid.uuid4().hex}"
        psql = ["psql", "-qX", self.url, "-c"]
        output(*psql, f"""CREATE SCHEMA {schema}; SET search_path = {schema};
            CREATE TABLE counter (id INT PRIMARY KEY, n INT NOT NULL);
            INSERT INTO counter SELECT i, 0 FROM generate_series(1, {COUNTERS}) AS i""")
        try:
            report = output(
                "pgbench", "-n", "-M", "prepared", "-c", str(CONNECTIONS), "-j", str(CONNECTIONS),
                "-T", str(max(1, round(self.seconds))), "-f", str(script), self.url,
                PGOPTIONS=f"-c search_path={schema}",
            )
        finally:
            output(*psql, f"SET client_min_messages = error; DROP SCHEMA {schema} CASCADE")
        return float(re.findall(r"tps = ([\d.]+)", report)[0])

    def rate(self) -> None:
        print("| Strategy | pgbench, req/s | racelab, req/s | Ratio |\n|---|--:|--:|--:|")
        with tempfile.TemporaryDirectory() as folder:
            scenario, script = Path(folder, "counter.toml"), Path(folder, "script.sql")
            scenario.write_text((MODELS / "counter.toml").read_text().replace("SLEEP 2ms;\n", ""))
            for strategy, text in PGBENCH.items():
                script.write_text(text)
                arguments = [str(scenario), "-s", strategy, "--set", f"counters={COUNTERS}", "--db", self.url]
                theirs, ours = [], []
                for _ in range(ROUNDS):
                    theirs.append(self.pgbench(script))
                    ours.append(self.throughput(arguments, CONNECTIONS, self.repeat_for(theirs[-1], CONNECTIONS)))
                peer, own = statistics.median(theirs), statistics.median(ours)
                print(f"| `{strategy}` | {peer:,.0f} | {own:,.0f} | {own / peer:.2f} |", flush=True)

    def prediction(self) -> None:
        costs = self.racelab("calibrate", "--db", self.url)[0]
        print("Costs: " + ", ".join(f"`{key} = {json.dumps(value)}`" for key, value in costs.items()) + ".\n")
        simulated = ["--engine", "sim", "--model", costs.pop("model")]
        simulated += [word for key, value in costs.items() for word in ("--set", f"{key}={value}")]
        print("| Scenario | Contention | " + " | ".join(f"`{name}`" for name in STRATEGIES) + " | Same order |")
        print("|---|---|" + "--:|" * len(STRATEGIES) + "---|")
        for name, parameter in SCENARIOS.items():
            for level, rows in CONTENTION.items():
                pairs = []
                for strategy in STRATEGIES:
                    arguments = [str(MODELS / f"{name}.toml"), "-s", strategy, "--set", f"{parameter}={rows}"]
                    repeat = self.repeat_for(self.throughput(arguments + simulated, WORKERS, 50), WORKERS)
                    pairs.append((
                        self.throughput([*arguments, "--db", self.url], WORKERS, repeat),
                        self.throughput(arguments + simulated, WORKERS, repeat),
                    ))
                cells = " | ".join(f"{real:,.0f} ({predicted / real - 1:+.0%})" for real, predicted in pairs)
                agrees = all(a[1] > b[1] for a in pairs for b in pairs if a[0] > b[0] * (1 + TIE))
                print(f"| {name} | {level} | {cells} | {'yes' if agrees else 'no'} |", flush=True)
        print("\nEach cell is the server's requests per second, and how far off the simulator is.")


def output(*command: str, **variables: str) -> str:
    return subprocess.run(command, check=True, stdout=subprocess.PIPE, text=True, env=os.environ | variables).stdout


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("racelab")
    parser.add_argument("--db", default=os.environ.get("RACELAB_TEST_POSTGRES"), help="a PostgreSQL URL")
    parser.add_argument("--seconds", type=float, default=2, help="the length of each run")
    parser.add_argument("--only", choices=["rate", "prediction"])
    args = parser.parse_args()
    if not args.db:
        parser.error("name a server with --db, or run this through scripts/with-servers.sh")
    bench = Bench(args.racelab, args.db, args.seconds)
    if args.only != "prediction":
        bench.rate()
        print()
    if args.only != "rate":
        bench.prediction()


if __name__ == "__main__":
    main()
