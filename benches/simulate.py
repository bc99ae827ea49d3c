"""Times the simulator beside SimPy and a hand-written event loop, and prints a Markdown table.

    cargo build --release
    python3 benches/simulate.py target/release/racelab

It needs SimPy, and builds the loop with cargo. A rate is requests per CPU second of the whole
process, so racelab's includes its setup.
"""

import argparse
import json
import resource
import subprocess
import sys
from dataclasses import dataclass
from pathlib import Path

HERE = Path(__file__).parent
PEERS = HERE / "peers"
SIZES = [(64, 100), (10_000, 100_000)]
STRATEGIES = ["naive", "pessimistic", "occ"]
SIMPY_REQUESTS = 500_000
# racelab gives each worker a fixed number of requests, so its last workers finish alone. A long run
# makes that tail negligible.
LONG_RUN = 10_000_000


@dataclass
class Case:
    strategy: str
    workers: int
    rows: int


@dataclass
class Measurement:
    requests: int
    cpu_s: float
    lost: int
    retries: int
    p50_ms: float
    p99_ms: float

    def rate(self) -> float:
        return self.requests / self.cpu_s

    def scaled(self, count: int) -> str:
        """A count as it would be in a run as long as SimPy's."""
        return f"{count * SIMPY_REQUESTS / self.requests:,.0f}"


def children_cpu_s() -> float:
    usage = resource.getrusage(resource.RUSAGE_CHILDREN)
    return usage.ru_utime + usage.ru_stime


def timed(*command: object) -> tuple[str, float]:
    """A command's output and its CPU time."""
    before = children_cpu_s()
    output = subprocess.check_output([str(word) for word in command], text=True)
    return output, children_cpu_s() - before


def peer(requests: int, *command: object) -> Measurement:
    output, cpu_s = timed(*command)
    field = dict(word.split("=") for word in output.split())
    lost, retries = int(field["lost"]), int(field["retries"])
    return Measurement(requests, cpu_s, lost, retries, float(field["p50_ms"]), float(field["p99_ms"]))


def simpy(case: Case) -> Measurement:
    model = PEERS / "counter_simpy.py"
    return peer(SIMPY_REQUESTS, sys.executable, model, case.strategy, case.workers, case.rows, SIMPY_REQUESTS)


def event_loop(case: Case, requests: int) -> Measurement:
    arguments = f"strategy={case.strategy} w={case.workers} k={case.rows} r={requests}"
    return peer(requests, PEERS / "rust/target/release/examples/event_loop", *arguments.split())


def racelab(binary: Path, case: Case, requests: int) -> Measurement:
    load = f"-w {case.workers} --repeat {requests // case.workers} --set counters={case.rows}"
    output, cpu_s = timed(
        binary, "run", HERE / "models/counter.toml", "-s", case.strategy, *load.split(), "--format=json"
    )
    [result] = json.loads(output)["results"]
    p50_ms, p99_ms = (result["latency_s"][quantile] * 1000 for quantile in ("p50", "p99"))
    return Measurement(result["requests"], cpu_s, result["lost_updates"], result["retries"], p50_ms, p99_ms)


def columns(case: Case, ours: Measurement, theirs: Measurement, loop: Measurement) -> dict[str, str]:
    return {
        "Workers / rows": f"{case.workers:,} / {case.rows:,}",
        "Strategy": case.strategy,
        "racelab": f"{ours.rate() / 1e6:.2f} M",
        "SimPy": f"{theirs.rate() / 1e6:.3f} M",
        "Loop": f"{loop.rate() / 1e6:.1f} M",
        "× SimPy": f"{ours.rate() / theirs.rate():.1f}",
        "× loop": f"{ours.rate() / loop.rate():.2f}",
        "Lost (SimPy)": f"{ours.scaled(ours.lost)} ({theirs.lost:,})",
        "Retries (SimPy)": f"{ours.scaled(ours.retries)} ({theirs.retries:,})",
        "p50 ms (SimPy)": f"{ours.p50_ms:.2f} ({theirs.p50_ms:.2f})",
        "p99 ms (SimPy)": f"{ours.p99_ms:.2f} ({theirs.p99_ms:.2f})",
    }


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawTextHelpFormatter)
    parser.add_argument("racelab", type=Path, help="the program to time")
    parser.add_argument("--requests", type=int, default=LONG_RUN, help="for racelab and the loop")
    arguments = parser.parse_args()
    binary, requests = arguments.racelab.resolve(), arguments.requests
    build = ["cargo", "build", "--release", "--example", "event_loop", "--target-dir", "target"]
    subprocess.run(build, cwd=PEERS / "rust", check=True)
    cases = [Case(strategy, *size) for size in SIZES for strategy in STRATEGIES]
    table = [
        columns(case, racelab(binary, case, requests), simpy(case), event_loop(case, requests))
        for case in cases
    ]
    for cells in [list(table[0]), ["---"] * len(table[0]), *(list(row.values()) for row in table)]:
        print("|", " | ".join(cells), "|")


if __name__ == "__main__":
    main()
