import json

import click

from fixcore.backends import BACKENDS
from fixcore.cli import common
from fixcore.modelfile import DEFAULT_MODEL


@click.command("bench")
@click.argument("model", default=DEFAULT_MODEL)
@common.as_json
@click.option("--backend", type=click.Choice(["auto", *BACKENDS]), help="Time only this engine.")
@common.device
@common.threads
@common.seconds
def command(model: str, as_json: bool, backend: str | None, device: str, threads: int, seconds: float) -> None:
    """Measure the latency, throughput, cold start and memory of each backend."""
    from fixcore.bench import BARE_START, BATCH, LARGE, SMALL, bench

    report = bench(model, backend, device, threads, seconds)
    if as_json:
        click.echo(json.dumps(report))
        return
    common.echo_machine(report)
    click.echo(f"{common.plain(model)}, {report['fixations']} fixations\n")
    header = ["backend", f"{SMALL}² p50 µs", "p99 µs", f"{LARGE}² p50 µs", f"images/s by {BATCH}", "cold ms", "peak MB"]
    rows = [[name, *(f"{value:,.0f}" for value in row.values())] for name, row in report["backends"].items()]
    common.echo_table([header, *rows], "<>>>>>>")
    click.echo(f"\nNot in the latencies: decoding a {SMALL}² PNG takes {report['decode_p50_us']:,.0f} µs.")
    click.echo(f"Of each cold start, {BARE_START!r} takes {report['bare_start_ms']:,.0f} ms.")
    for name, reason in report["skipped"].items():
        click.echo(f"skipped {name}: {common.plain(reason)}", err=True)
