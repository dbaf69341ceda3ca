from omx.cli.common import Host, examples, new_app
from omx.cli.output import show
from omx.commands.demo import run_demo

app = new_app()


@app.command(epilog=examples("omx demo", "omx demo --host claude"))
def demo(host: Host = None) -> None:
    """Run status and cancel on a sample workspace in a temporary folder."""
    run_demo(host, show)
