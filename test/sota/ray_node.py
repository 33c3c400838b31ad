"""Runs one node of a Ray cluster until its input closes: the head, or a worker given an address.

``ray start`` will not do: as a head it reports to Ray's makers that usage statistics are off, and
it refuses to be a worker on loopback.
"""

import sys

import ray
from ray._private.node import Node
from ray._private.parameter import RayParams


def run_head():
    # With no CPUs, the head leaves every collector to the worker.
    context = ray.init("local", num_cpus=0, include_dashboard=False, log_to_driver=False)
    print(context.address_info["gcs_address"], flush=True)
    sys.stdin.read()
    ray.shutdown(wait_for_processes=True)


def run_worker(address):
    options = RayParams(gcs_address=address, node_ip_address="127.0.0.1", num_cpus=1)
    node = Node(options, head=False, shutdown_at_exit=False)
    print("joined", flush=True)
    sys.stdin.read()
    node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


if __name__ == "__main__":
    if len(sys.argv) == 1:
        run_head()
    else:
        run_worker(sys.argv[1])
