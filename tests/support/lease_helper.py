#!/usr/bin/env python3
"""Stands in for the native helper that oh-my-codex downloads, of which its state writes need one
thing: `lease-mutex FOLDER DEVICE INODE NAME` holds a flock and acknowledges each line that it is sent."""

import fcntl
import json
import sys
from pathlib import Path


def hold(mutex):
    with mutex.open("a") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        print(json.dumps({"id": 0, "ok": True, "ready": True}), flush=True)
        for message in map(json.loads, sys.stdin):
            print(json.dumps({"id": message["id"], "ok": True}), flush=True)
            if message["op"] == "close":
                return


match sys.argv[1:]:
    case ["lease-mutex", folder, _, _, name]:
        hold(Path(folder, name))
    case _:
        sys.exit(1)
