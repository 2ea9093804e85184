"""The command as a process of its own."""

import atexit
import gc


def run() -> None:
    # A search is over in a moment, and would spend a quarter of it collecting what it imported.
    gc.set_threshold(50_000)
    atexit.register(gc.freeze)
    from xlnet_retrieval.cli import main

    main(prog_name="xlnet-retrieve")


if __name__ == "__main__":
    run()
