"""Parsing in worker processes, so that a file that crashes or hangs its parser costs only itself.

`pool` is the caller's side and `service` the worker's. A reader calls `pool.parse_in_worker`.
"""
