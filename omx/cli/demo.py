from omx.cli.common import Host, examples, new_app, program
from omx.cli.output import show
from omx.demo import run_demo

app = new_app()


@app.command(epilog=examples("omx demo", "omx demo --host claude"))
def demo(host: Host = None) -> None:
    """Build a sample workspace in a temporary folder, and run status and cancel on it."""
    run_demo(host, program(), show)
