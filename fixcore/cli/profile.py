import json

import click

from fixcore.cli import common
from fixcore.errors import require


@click.command("profile")
@common.as_json
@common.device
@common.threads
@common.seconds
def command(as_json: bool, device: str, threads: int, seconds: float) -> None:
    """Measure the throughput of the crop kernels."""
    require("profiling the crop", torch="train")
    from fixcore.kernels.profiler import profile

    report = profile(device, threads, seconds)
    if as_json:
        click.echo(json.dumps(report))
        return
    common.echo_machine(report)
    click.echo()
    header = ["images", "size", "scales", "kernel", "p50 µs", "glimpses/s", "GB/s"]
    layout = "{batch}×{channels}×{side}×{side} {size} {scales} {kernel} {p50_us:,.1f} {glimpses_per_second:,.0f}"
    rows = [[*layout.format(**row).split(), f"{row['gb_per_second']:.2f}"] for row in report["results"]]
    common.echo_table([header, *rows], "<>><>>>")
