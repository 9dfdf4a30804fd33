"""Every command and flag. Each imports its own code when it runs, so that `--help` stays quick."""

import gc
from enum import StrEnum
from typing import Annotated

import typer
from typer import Argument, Option

from tidepack import __version__
from tidepack_workers.cli import inspection
from tidepack_workers.cli.flags import Format, Kubeconfig, KubeContext, Namespace, Output, use_cluster
from tidepack_workers.cli.flags import override as _override

app = typer.Typer(rich_markup_mode=None, pretty_exceptions_enable=False, no_args_is_help=True)


class DiffFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    MARKDOWN = "markdown"


class PauseTarget(StrEnum):
    ALL = "all"
    LAUNCHES = "launches"
    DISRUPTION = "disruption"


class Leftover(StrEnum):
    SOFT_TAINTS = "soft-taints"
    DELETION_COSTS = "deletion-costs"
    INSTANCE_PROFILES = "instance-profiles"


Files = Annotated[
    list[str] | None, Option("--filename", "-f", metavar="FILE", help="Manifests, folders, or - for standard input.")
]
# What a shell glob leaves after -f.
MoreFiles = Annotated[list[str] | None, Argument(metavar="FILE", hidden=True)]
CatalogFile = Annotated[
    str | None, Option("--catalog", metavar="CSV", help="Instance types and prices, from `tidepack catalog`.")
]


def _version(asked: bool) -> None:
    if asked:
        print(f"tidepack {__version__}")
        raise typer.Exit


def _files(files: list[str] | None, more: list[str] | None) -> list[str]:
    return [*(files or ()), *(more or ())]


@app.callback(context_settings={"help_option_names": ["-h", "--help"]})
def root(
    ctx: typer.Context,
    config: Annotated[str | None, Option(metavar="FILE", help="A YAML file of settings.")] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Annotated[str | None, Option("--namespace", "-n", help="The same as after the command.")] = None,
    version: Annotated[bool, Option("--version", callback=_version, is_eager=True, help="Print the version.")] = False,
) -> None:
    """A Kubernetes node autoscaler for AWS that packs pods by price."""
    _override(config=config)
    # As with kubectl, these may come before the command.
    use_cluster(kubeconfig, context)
    given = {"kubeconfig": kubeconfig, "context": context, "namespace": namespace}
    ctx.default_map = {str(ctx.invoked_subcommand): {name: value for name, value in given.items() if value}}


@app.command()
def plan(
    files: Files = None,
    more: MoreFiles = None,
    catalog: CatalogFile = None,
    max_replicas: Annotated[
        bool, Option("--max-replicas", help="Plan each workload at the maximum of its HPA or ScaledObject.")
    ] = False,
    output: Output = Format.TABLE,
) -> None:
    """Plan nodes for manifests, offline.

    Exits with 0 when every pod is placed, 1 when some cannot be, and 2 on bad input.
    """
    gc.disable()  # the process is short and frees little, so collecting garbage would only cost time
    from tidepack_workers.cli.plan import run

    raise typer.Exit(run(_files(files, more), catalog, output is Format.JSON, max_replicas))


@app.command()
def audit(
    files: Files = None,
    more: MoreFiles = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    catalog: CatalogFile = None,
    max_seconds: Annotated[
        float, Option(min=0, metavar="N", help="Simulate no further move after this long, and say so.")
    ] = 30,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write one page to show a manager.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Show what a cluster costs, what tidepack would save, and what holds back more. Read-only."""
    from tidepack_workers.cli.audit import run

    use_cluster(kubeconfig, context)
    run(_files(files, more), catalog, output is Format.JSON, max_seconds, html)


@app.command()
def diff(
    files: Files = None,
    more: MoreFiles = None,
    dump: Annotated[
        list[str] | None, Option(metavar="FILE", help="The cluster's objects, instead of the cluster.")
    ] = None,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    catalog: CatalogFile = None,
    max_seconds: Annotated[float, Option(min=0, metavar="N", help="The time for each simulation.")] = 60,
    output: Annotated[DiffFormat, Option("--output", "-o", help="Markdown is for a pull request.")] = DiffFormat.TABLE,
) -> None:
    """Show what applying pools, classes, commitments, overlays or buffers would do. Read-only.

    \b
    A dump is the output of
    kubectl get tidepack,nodes,pods,podtemplates,deploy,ds,rs,sts,jobs,pdb,ns,pv,pvc,sc,csinodes,csidrivers -A -o json

    Exits as kubectl diff does: with 0 when nothing differs, 1 when something does, and more on an error.
    """
    from tidepack_workers.cli.diff import run

    use_cluster(kubeconfig, context)
    raise typer.Exit(run(_files(files, more), dump or [], catalog, output, max_seconds))


@app.command()
def simulate(
    files: Annotated[
        list[str] | None,
        Option("--filename", "-f", metavar="FILE", help="The scenario, and then manifests that replace its pools."),
    ] = None,
    more: MoreFiles = None,
    catalog: CatalogFile = None,
    boot_seconds: Annotated[
        float | None,
        Option(min=0, max=3600, metavar="N", help="From a launch until its Node appears: the scenario's, or 30."),
    ] = None,
    seed: Annotated[int, Option(metavar="N", help="The same seed gives the same run.")] = 0,
    faults: Annotated[int | None, Option(metavar="SEED", help="Break things on the way.")] = None,
    html: Annotated[str | None, Option(metavar="FILE", help="Also write a page with charts.")] = None,
    output: Output = Format.TABLE,
) -> None:
    """Play a scenario in virtual time and show what it costs, offline.

    Exits with 0, with 1 when an invariant was broken, and with 2 on bad input.
    """
    from tidepack_workers.cli.simulate import run

    raise typer.Exit(run(_files(files, more), catalog, boot_seconds, seed, faults, html, output is Format.JSON))


@app.command()
def demo(
    files: Files = None,
    catalog: CatalogFile = None,
    workers: Annotated[int, Option(min=1, max=32, help="Pack workers.")] = 2,
    output: Output = Format.TABLE,
    keep: Annotated[bool, Option("--keep", help="Stay up until Ctrl-C, for a look at Flower.")] = False,
    chaos: Annotated[int | None, Option(metavar="SEED", help="Break things on the way.")] = None,
) -> None:
    """Run the whole pipeline on a simulated cluster and cloud."""
    from tidepack_workers.demo.run import run

    raise typer.Exit(run(files or [], catalog, workers, output is Format.JSON, keep, chaos))


@app.command()
def record(
    output: Annotated[str, Option("--output", "-o", metavar="FILE", help="Where the scenario goes.")],
    length: Annotated[str, Option("--for", metavar="DURATION", help="How long to record; Ctrl-C ends it.")] = "24h",
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    catalog: CatalogFile = None,
) -> None:
    """Watch a cluster and write a scenario of it for `tidepack simulate`. Read-only."""
    from tidepack_workers.cli.record import run

    use_cluster(kubeconfig, context)
    run(output, length, catalog)


@app.command()
def convert(
    files: Files = None,
    more: MoreFiles = None,
    role: Annotated[str, Option(metavar="NAME", help="The IAM role for the nodes of every class.")] = "",
) -> None:
    """Turn the manifests of Karpenter, EKS Auto Mode or eksctl into tidepack's.

    What cannot be carried over is listed on standard error, and the exit code is then 1.
    """
    from tidepack_workers.cli.convert import run

    raise typer.Exit(run(_files(files, more), role))


@app.command()
def migrate(
    pool: Annotated[str | None, Option(metavar="NAME", help="One of tidepack's pools, instead of all.")] = None,
    selector: Annotated[
        str | None, Option("--selector", "-l", help="The nodes to drain, if not Karpenter's of the pool's name.")
    ] = None,
    back: Annotated[bool, Option("--back", help="Return the pods to the other autoscaler.")] = False,
    abort: Annotated[bool, Option("--abort", help="Stop a migration, and open its nodes again.")] = False,
    dry_run: Annotated[bool, Option("--dry-run", help="Only show the plan.")] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Act without asking.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    output: Output = Format.TABLE,
) -> None:
    """Move the pods of another autoscaler's nodes to tidepack's, or back. It shows its plan first.

    Exits with 0 when all is done, and with 1 when it was not confirmed or some nodes remain.
    """
    from tidepack_workers.cli.migrate.command import Options, run

    use_cluster(kubeconfig, context)
    raise typer.Exit(run(Options(pool, selector, back, abort, dry_run, yes, output is Format.JSON)))


@app.command()
def catalog(region: Annotated[str | None, Option(help="The AWS region.")] = None) -> None:
    """Print a region's instance types and prices as CSV."""
    from tidepack_workers.cli.setup import print_catalog

    _override(region=region)
    print_catalog()


@app.command()
def commitments(
    share: Annotated[str, Option(metavar="PERCENT", help="This cluster's part of each, such as 40%.")],
    region: Annotated[str | None, Option(help="The AWS region.")] = None,
) -> None:
    """Draft Commitments from the account's Reserved Instances and Savings Plans. Read-only.

    Exits with 1 when only one of the two could be read.
    """
    from tidepack_workers.cli.commitments import run

    _override(region=region)
    raise typer.Exit(run(share))


@app.command()
def crds(
    apply: Annotated[bool, Option("--apply", help="Install or upgrade them instead.")] = False,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
) -> None:
    """Print the CustomResourceDefinitions."""
    from tidepack_workers.cli.setup import crds

    use_cluster(kubeconfig, context)
    crds(apply)


for command in inspection.COMMANDS:
    app.command()(command)


@app.command()
def pause(
    what: Annotated[PauseTarget, Argument()] = PauseTarget.ALL,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """Stop launches, voluntary disruption or both."""
    from tidepack_workers.cli.pause import set_pause_state

    use_cluster(kubeconfig, context, namespace)
    set_pause_state(what, "paused")


@app.command()
def resume(
    what: Annotated[PauseTarget, Argument()] = PauseTarget.ALL,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespace = None,
) -> None:
    """Undo a pause."""
    from tidepack_workers.cli.pause import set_pause_state

    use_cluster(kubeconfig, context, namespace)
    set_pause_state(what, "running")


@app.command()
def release(
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    only: Annotated[list[Leftover] | None, Option(help="Remove only these.")] = None,
    cluster_name: Annotated[
        str | None, Option(metavar="NAME", help="The EKS cluster, whose unused instance profiles are deleted.")
    ] = None,
    region: Annotated[str | None, Option(help="Its AWS region.")] = None,
) -> None:
    """Remove tidepack's holds, taints, deletion costs, finalizers and unused instance profiles, once it is down."""
    from tidepack_workers.cli.release import release

    use_cluster(kubeconfig, context)
    _override(cluster_name=cluster_name, region=region)
    release(only or ())


@app.command()
def watcher() -> None:
    """Mirror the cluster into Redis."""
    from tidepack_workers.watcher import run

    run()


@app.command()
def worker(
    queues: Annotated[str, Option("--queues", "-Q", help="Separated by commas.")] = "control,pack,launch,disrupt",
    concurrency: Annotated[int | None, Option("--concurrency", "-c", min=1, help="Tasks at a time.")] = None,
) -> None:
    """Run a Celery worker."""
    from tidepack_workers.services import run_worker

    run_worker(queues.split(","), concurrency)


@app.command()
def controller() -> None:
    """Run the watcher, beat and a worker for every queue in one process."""
    from tidepack_workers.controller import run

    run()


@app.command()
def beat() -> None:
    """Send the periodic tasks."""
    from tidepack_workers.beat import run

    run()


@app.command()
def flower() -> None:
    """Serve Flower, behind a login."""
    from tidepack_workers.services import run_flower

    run_flower()


@app.command()
def simulator(
    files: Files = None, catalog: CatalogFile = None, port: Annotated[int, Option(min=1, max=65535)] = 8700
) -> None:
    """Serve a simulated cluster and cloud, with a workload."""
    from tidepack_workers.demo.simulator import run

    run(files or [], catalog, port)
