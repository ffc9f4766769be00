"""`rkd bench` and its subcommands."""

from contextlib import ExitStack
from pathlib import Path
from typing import Annotated, Literal

from cyclopts import App

from rkd.base.errors import RkdError

from .shared import LIST, SWITCH, save_json


def bench(
    run: Path,
    /,
    *,
    json: Path | None = None,
    batch: Annotated[tuple[int, ...], LIST] = (),
    seconds: float | None = None,
    threads: int = 1,
    device: Literal["cpu", "cuda"] = "cpu",
    teacher: bool = True,
    url: str | None = None,
    serve: Annotated[bool, SWITCH] = False,
    name: str | None = None,
    concurrency: Annotated[tuple[int, ...], LIST] = (1, 4, 16),
    p99_budget_ms: float = 5.0,
    plot: Path | None = None,
) -> None:
    """Measure a student's latency in every runtime, or on Triton under load.

    Args:
        run: A run folder.
        json: Also write the results here, with hardware and versions.
        batch: Rows a call: by default 1 10 256, or under load 1.
        seconds: For each measurement: by default 0.3, or under load 2.
        threads: For every runtime.
        device: cuda adds the GPU runtimes.
        teacher: Also time the teacher, fetching each node's neighbourhood.
        url: Load this Triton server instead: host:port, or grpc://host:port.
        serve: Start a Triton server on free loopback ports, and load that.
        name: The served model's name; by default the run folder's.
        concurrency: Senders in the closed loop.
        p99_budget_ms: The open loop finds the highest rate that meets this.
        plot: Draw latency against throughput in this .png or .svg; by default beside --json.
    """
    if not url and not serve:
        from rkd.bench import latency
        from rkd.bench.latency_tables import format_latency

        report = latency.measure_latency(
            run,
            batch or (1, 10, 256),
            threads,
            0.3 if seconds is None else seconds,
            device == "cuda",
            teacher,
        )
        save_json(json, report)
        print(format_latency(report))
        return
    from rkd.bench import load
    from rkd.bench.stand_ins import run_knowing_its_rows
    from rkd.serving import install, repository, server
    from rkd.serving.serve import serving

    if len(batch) > 1:
        raise RkdError("Under load, give one --batch.")
    name = name or repository.default_name(run)
    with ExitStack() as stack:
        if not url:
            run = stack.enter_context(run_knowing_its_rows(run))
            address, triton = server.Address.unused(), install.find_triton()
            stack.enter_context(serving(run, name, address, triton))
            url = address.url()
        report = load.measure_load(
            run,
            url,
            name,
            (*batch, 1)[0],
            concurrency,
            2.0 if seconds is None else seconds,
            1e3 * p99_budget_ms,
        )
    save_json(json, report)
    if plot := plot or (json and json.with_suffix(".png")):
        load.plot_load(report, plot)
    print(load.format_load(report))


def accuracy(
    *,
    data: Annotated[tuple[str, ...], LIST] = ("cora", "citeseer"),
    variants: Annotated[tuple[str, ...], LIST] = ("default", "no-refit", "paper-gcn"),
    students: Annotated[tuple[str, ...], LIST] = (),
    seeds: int = 5,
    out: Path = Path("runs/accuracy"),
    label_column: str = "label",
) -> None:
    """Tabulate test accuracy over seeds. Run it again to resume.

    Args:
        data: Data sets' names, or folders.
        variants: default, no-refit, default-gcn, baselines, flipped-labels, random-edges,
            paper-TEACHER, INIT-20 or INIT-5.
        students: Only these of each variant's students.
        seeds: Seed n hides fold n of the test nodes.
        out: Where results are kept as they come.
        label_column: For folders.
    """
    from rkd.bench.accuracy import accuracy_tables

    print(accuracy_tables(data, variants, max(1, seeds), out, label_column, students))


def tables(
    script: Path,
    /,
    *,
    names: Annotated[tuple[str, ...], LIST] = (),
    seeds: Annotated[tuple[int, ...], LIST] = (0, 1),
    out: Path = Path("runs/performance"),
) -> None:
    """Score and time rkd and its rival on real tables or streams. Run it again to resume.

    Args:
        script: The contest.py or streams.py that is kept beside the data. It is run as Python.
        names: Only these of its problems.
        seeds: Each draws another split.
        out: Where the results and the plot are kept.
    """
    from rkd.bench.real_tables import contest_table

    print(contest_table(script, names, seeds, out))


def register(app: App) -> None:
    commands = App(name="bench", sort_key=20)
    commands.default(bench)
    commands.command(accuracy)
    commands.command(tables)
    app.command(commands)
