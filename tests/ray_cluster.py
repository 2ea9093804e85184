"""A node of a real Ray cluster that stays on loopback. It runs until its standard input ends.

Given a folder, it is the head and has two CPUs. Given the head's address too, it joins with one.
"""

import os
import sys

ENVIRONMENT = {
    # Or else Ray opens a socket to an outside address to learn its own, and listens on that.
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_AUTH_MODE": "disabled",
    # Or else Ray would start a cluster with its own defaults at a call after a shutdown.
    "RAY_ENABLE_AUTO_CONNECT": "0",
}


def main(folder, head_address=None):
    os.environ.update(ENVIRONMENT)
    from ray._private.node import Node
    from ray._private.parameter import RayParams

    # Even with the dashboard and usage statistics off, this process asks the cloud providers'
    # metadata addresses which cloud it is on. No public option leaves it out.
    assert callable(Node.start_api_server)
    Node.start_api_server = lambda *_, **__: None
    settings = RayParams(
        node_ip_address="127.0.0.1",
        gcs_address=head_address,
        num_cpus=1 if head_address else 2,
        num_gpus=0,
        resources={"TPU": 0},  # finding one would ask a metadata address too
        object_store_memory=100 << 20,
        temp_dir=folder,
        include_dashboard=False,
        include_log_monitor=False,
        no_monitor=True,
        min_worker_port=0,
        max_worker_port=0,
    )
    if not head_address:  # so that a killed node is counted out in seconds
        settings.update(_system_config={"health_check_period_ms": 500})
    node = Node(settings, head=not head_address)
    try:
        print("Ready at", node.gcs_address, flush=True)
        sys.stdin.read()
    finally:
        node.kill_all_processes(check_alive=False, allow_graceful=True, wait=True)


if __name__ == "__main__":
    main(*sys.argv[1:])
