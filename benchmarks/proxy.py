"""The HTTP proxy beside one Envoy worker, on small requests to pods that answer at once.

On few cores the clients and pods compete with both, which slows the faster one more. The target is therefore
on requests per second of the proxy's own CPU, which is what one core would carry.
"""

import sys

import uvloop

from benchmarks import traffic
from benchmarks.report import Report
from tests.support import envoy

PODS = 8
ROOM, SCORE = "target.metrics.kvCache < 0.95", "-(target.metrics.queue + target.load)"


async def main():
    report = Report(f"The proxy: {PODS} pods, a filter and a score, 32 connections")
    pods = [await traffic.serve(traffic.Instant) for _ in range(PODS)]
    with traffic.front("proxy", pods, ROOM, score=SCORE) as proxy, envoy.balancing(pods) as peer:
        ours, theirs = await traffic.race(*((traffic.port_of(front), front.pid) for front in (proxy, peer)))
    report.add("requests per second of CPU", ours[1], peer=("Envoy", theirs[1]), ratio_at_least=0.3)
    report.add("requests per second of the clock", ours[0], peer=("Envoy", theirs[0]))
    return report.finish()


if __name__ == "__main__":
    sys.exit(uvloop.run(main()))
