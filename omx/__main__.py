"""The entry point of `omx`, `omx-cli` and `python -m omx`."""

import gc


def main() -> None:
    # A run is short and makes few cycles, while collecting costs a fifth of it: during
    # the imports, and again as the interpreter exits, which skips frozen objects.
    gc.disable()
    from omx.cli.app import run

    try:
        run()
    finally:
        gc.freeze()


if __name__ == "__main__":
    main()
