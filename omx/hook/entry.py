"""What a client runs for every prompt: `python -I -S entry.py HOST CLIENT EVENT WORD...`.

It is compiled anew each time, so it stays short, and it imports nothing until it has seen a word.
`-I` keeps this folder, the project's and PYTHONPATH off `sys.path`.
"""

import sys


def main() -> int:
    host, client, event, *words = sys.argv[1:]
    payload = sys.stdin.buffer.read()
    lowered = payload.lower()
    if not any(word.encode() in lowered for word in words):
        return 0

    import os
    import site

    # Make up for -I and -S: omx and its libraries may be in a virtual environment or in the user's site.
    sys.path.append(os.path.abspath(os.path.join(__file__, "..", "..", "..")))
    site.ENABLE_USER_SITE = True
    site.main()
    from omx.hook.respond import main as respond

    return respond(host, client, event, payload)


if __name__ == "__main__":
    sys.exit(main())
