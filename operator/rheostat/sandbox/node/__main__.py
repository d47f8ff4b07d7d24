"""Runs the simulated node. The arguments are the pods' network and the port for /readyz."""

import sys
from ipaddress import IPv4Network

from rheostat.kube.client import Client
from rheostat.runtime.process import Process, run
from rheostat.sandbox.node.kubelet import Kubelet


async def _simulate(process: Process, client: Client) -> None:
    await Kubelet(process, client, IPv4Network(sys.argv[1])).run(int(sys.argv[2]))


if __name__ == "__main__":
    sys.exit(run(_simulate, "info"))
