"""`python -m tests.chaos` injects every fault several times, in an order that the seed decides."""

import argparse
import random
import sys

from tests.chaos.checks import Violation
from tests.chaos.faults import FAULTS, deal
from tests.chaos.runner import LOGS, play

parser = argparse.ArgumentParser(prog="python -m tests.chaos", description=__doc__)
parser.add_argument("--seed", type=int, default=1)
parser.add_argument("--passes", type=int, default=4, help="how often each fault happens (default: 4)")
parser.add_argument("--only", nargs="+", choices=FAULTS, metavar="FAULT", help="these faults, all at once")
options = parser.parse_args()

rng = random.Random(options.seed)
rounds = [
    faults
    for _ in range(options.passes)
    for faults in ([[FAULTS[name] for name in options.only]] if options.only else deal(rng))
]
try:
    play(rounds, options.seed)
except Violation as violation:
    sys.exit(f"FAILED {violation}\nThe seed was {options.seed}, and the logs are in {LOGS}/faults.")
