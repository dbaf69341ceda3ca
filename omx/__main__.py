"""The entry point of `omx`, `omx-cli` and `python -m omx`."""

import gc
import os


def main() -> None:
    # Collecting garbage would cost a fifth of a usual run: during the imports, which stay below this
    # threshold, and again as the interpreter exits, when it skips frozen objects.
    gc.set_threshold(300_000)
    os.environ.setdefault("PYDANTIC_DISABLE_PLUGINS", "__all__")  # spares a search of every installed package
    from omx.cli.app import run

    try:
        run()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
