import json
import os
from pathlib import Path
from typing import Any

import click

from fixcore._utils.text import plain
from fixcore.backends import BACKENDS
from fixcore.cli import common
from fixcore.errors import FixcoreError
from fixcore.io.folders import all_files, is_image
from fixcore.modelfile import DEFAULT_MODEL, bundled_models

_PARTS = ("reading", "model", "total")


@click.command("bench")
@click.argument("model", default=DEFAULT_MODEL)
@click.argument("paths", metavar="[IMAGE]...", nargs=-1, type=click.Path(readable=False, path_type=Path))
@common.as_json
@click.option("--backend", type=click.Choice(["auto", *BACKENDS]), help="Time only this engine.")
@common.device
@common.threads
@common.seconds
def command(
    model: str, paths: tuple[Path, ...], as_json: bool, backend: str | None, device: str, threads: int, seconds: float
) -> None:
    """Measure the latency, throughput, cold start and memory of each backend.

    Given image files or folders, split the time from each file to its label into reading and the model instead.
    """
    from fixcore.bench import bench, bench_files

    if is_image(Path(model).name) or (model not in bundled_models() and os.path.isdir(model)):  # noqa: PTH112
        model, paths = DEFAULT_MODEL, (Path(model), *paths)
    if paths:
        files = [file for path in paths for file in _files(path)]
        report = bench_files(model, files, backend, device, threads, seconds)
    else:
        report = bench(model, backend, device, threads, seconds)
    if as_json:
        click.echo(json.dumps(report))
        return
    common.echo_machine(report)
    click.echo(f"{plain(model)}, {report['fixations']} fixations\n")
    (_echo_files if paths else _echo_backends)(report)


def _files(path: Path) -> list[Path]:
    if not os.path.isdir(path):  # noqa: PTH112 (Path.is_dir raises on some bad names)
        return [path]
    if not (files := [path / name for name in all_files(path) if is_image(name)]):
        raise FixcoreError(f"cannot read folder {path}: it holds no images")
    return files


def _echo_files(report: dict[str, Any]) -> None:
    rows = [
        [file["path"], f"{file['width']}×{file['height']}", *(f"{file[f'{part}_ms']:,.2f}" for part in _PARTS)]
        for file in report["files"]
    ]
    common.echo_table([["file", "size", *(f"{part} ms" for part in _PARTS)], *rows], "<>>>>")


def _echo_backends(report: dict[str, Any]) -> None:
    from fixcore.bench import BARE_START, BATCH, LARGE, SMALL

    header = ["backend", f"{SMALL}² p50 µs", "p99 µs", f"{LARGE}² p50 µs", f"images/s by {BATCH}", "cold ms", "peak MB"]
    rows = []
    for name, row in report["backends"].items():
        rows.append([name, *("–" if value is None else f"{value:,.0f}" for value in row.values())])
    common.echo_table([header, *rows], "<>>>>>>")
    click.echo(f"\nNot in the latencies: decoding a {SMALL}² PNG takes {report['decode_p50_us']:,.0f} µs.")
    click.echo(f"Of each cold start, {BARE_START!r} takes {report['bare_start_ms']:,.0f} ms.")
    for name, reason in report["skipped"].items():
        click.echo(f"skipped {name}: {plain(reason)}", err=True)
