import json
from pathlib import Path

import click

from fixcore.cli import common
from fixcore.errors import require
from fixcore.kernels import require_engine


@click.command("profile")
@common.as_json
@click.option("--plot", type=common.FILE, help="Also draw the results into this PNG.")
@click.option("--compile", "compiled", is_flag=True, help="Add torch.compile as a rival. It takes minutes.")
@common.device
@common.threads
@common.seconds
def command(as_json: bool, plot: Path | None, compiled: bool, device: str, threads: int, seconds: float) -> None:
    """Check the crop kernels, and time them beside torch's ways to crop and a plain copy."""
    require_engine("profiling the crop")
    require("profiling the crop", torch="train")
    if plot:
        require("plotting the profile", matplotlib="train")
    from fixcore.kernels import profiler

    report = profiler.profile(device, threads, seconds, compiled)
    if as_json:
        click.echo(json.dumps(report))
    else:
        common.echo_machine(report)
        click.echo()
        rows = [["images, patch", "kernel", "p50 µs", "glimpses/s", "GB/s", "of copy"]]
        layout = "{case}|{kernel}|{p50_us:,.1f}|{glimpses_per_second:,.0f}|{gb_per_second:.2f}|{share_of_copy:.0%}"
        common.echo_table(rows + [layout.format(**row).split("|") for row in report["results"]], "<<>>>>")
    if plot:
        profiler.plot(report, plot)
