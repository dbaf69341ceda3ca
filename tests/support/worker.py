"""A stand-in worker: `worker.py NOTES KIND`. It writes its pid to NOTES.pid once it is ready, and all that
reaches it, typed or signalled, to NOTES.log. The kinds:

polite     exits when a line is typed to it
polling    exits once its shutdown request exists
deaf       ignores what is typed, and dies of any signal
stubborn   ignores everything but SIGKILL
parent     is polite, but leaves a stubborn child behind that has no telltale variables
"""

import os
import signal
import subprocess
import sys
import time
from pathlib import Path

notes, kind = sys.argv[1:3]


def note(text):
    with open(f"{notes}.log", "a") as log:
        print(text, file=log)


def on_signal(number, frame):
    note(signal.Signals(number).name)
    if kind != "stubborn":
        os._exit(1)


for number in (signal.SIGINT, signal.SIGHUP, signal.SIGTERM):
    signal.signal(number, on_signal)
if kind == "parent":
    command = [sys.executable, "-S", __file__, f"{notes}-child", "stubborn"]
    env = {"SANDBOX": os.environ["SANDBOX"]}
    subprocess.Popen(command, env=env, stdin=subprocess.DEVNULL, start_new_session=True)
Path(f"{notes}.pid").write_text(str(os.getpid()))

while kind == "polling":
    if os.path.exists(os.environ["REQUEST"]):
        sys.exit()
    time.sleep(0.02)
try:
    for line in sys.stdin:
        note(line.strip())
        if kind in ("polite", "parent"):
            sys.exit()
except OSError:  # its pane was closed
    pass
time.sleep(600)
