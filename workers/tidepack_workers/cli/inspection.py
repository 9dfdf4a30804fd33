"""The flags of the commands that ask a running tidepack. Each imports its own code when it runs."""

from collections.abc import Callable
from typing import TYPE_CHECKING, Annotated

import typer
from typer import Argument, Option

from tidepack_workers.cli.flags import (
    Format,
    Kubeconfig,
    KubeContext,
    Namespace,
    Output,
    TableFormat,
    TableOutput,
    use_cluster,
)

if TYPE_CHECKING:
    from tidepack_workers.cli.connection import Connection

PodNamespace = Annotated[str | None, Option("--namespace", "-n", help="The namespace of the pod or workload.")]
_PAUSE_IMAGE = "public.ecr.aws/eks-distro/kubernetes/pause:3.7"
_TIME = "a duration such as 90m, 24h or 7d, or a time such as 2026-01-31T12:00:00Z"
Until = Annotated[str, Option(metavar="WHEN", show_default=False, help="Written like --since. The default is now.")]


def _connect(kubeconfig: str | None, context: str | None, namespace: str | None = None) -> "Connection":
    from tidepack_workers.cli.connection import Connection

    use_cluster(kubeconfig, context, namespace)
    return Connection(cluster_named=bool(kubeconfig))


def _first_word(*kinds: str) -> Callable[[typer.Context], list[str]]:
    def complete(ctx: typer.Context) -> list[str]:
        return [] if ctx.params.get("subject") or ctx.args else list(kinds)

    return complete


def doctor(
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespace = None,
    output: Output = Format.TABLE,
    launch: Annotated[
        bool, Option("--launch", help="Then take one small node through its whole life. It asks first.")
    ] = False,
    yes: Annotated[bool, Option("--yes", "-y", help="Launch without asking.")] = False,
    pool: Annotated[
        str, Option(metavar="NAME", show_default=False, help="The pool to copy, instead of the cheapest.")
    ] = "",
    image: Annotated[str, Option(metavar="NAME", help="The trial pod's image.")] = _PAUSE_IMAGE,
    pod_namespace: Annotated[
        str, Option(metavar="NAME", show_default=False, help="The trial pod's namespace, instead of tidepack's.")
    ] = "",
    timeout: Annotated[int, Option(min=1, max=3600, metavar="SECONDS", help="For each step of the launch.")] = 300,
) -> None:
    """Check Redis, RBAC, CRDs, AWS permissions and node classes."""
    from tidepack_workers.cli.connection import Connection, run_doctor

    use_cluster(kubeconfig, context, namespace)
    if launch:
        from tidepack_workers.cli.trial.command import Options, run

        raise typer.Exit(run(Options(image, timeout, pool, pod_namespace, yes, output is Format.JSON)))
    if yes or pool or pod_namespace:
        raise typer.BadParameter("--yes, --pool and --pod-namespace go with --launch")
    # With Redis's address set, --kubeconfig names the account whose permissions are checked.
    raise typer.Exit(run_doctor(Connection(cluster_named=False), output.value))


def status(
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespace = None,
    output: Output = Format.TABLE,
) -> None:
    """Show pools, windows, queues, workers, NodeClaims and cost."""
    from tidepack_workers.queries import StatusQuery

    raise typer.Exit(_connect(kubeconfig, context, namespace).ask(StatusQuery(output=output.value)).exit_code)


def explain(
    ctx: typer.Context,
    subject: Annotated[
        list[str],
        Argument(
            metavar="pod NAMESPACE/NAME | node NAME | buffer NAMESPACE/NAME",
            hidden=True,
            autocompletion=_first_word("pod", "node", "buffer"),
        ),
    ],
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Annotated[
        str, Option("--namespace", "-n", help="The pod's namespace. The context's, if it has one, beats the default.")
    ] = "default",
    output: Output = Format.TABLE,
) -> None:
    """Explain what happened to one pod, node or CapacityBuffer, and why."""
    from tidepack_workers.cli.subjects import explain_query

    connection = _connect(kubeconfig, context)
    source = ctx.get_parameter_source("namespace")
    given = namespace if source and source.name != "DEFAULT" else ""
    query = explain_query(subject, lambda: given or connection.default_namespace(), output.value)
    raise typer.Exit(connection.ask(query).exit_code)


def events(
    since_start: Annotated[bool, Option("--all", help="Begin with the oldest one kept.")] = False,
    follow: Annotated[bool, Option(help="Wait for more.")] = True,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Annotated[str, Option("--namespace", "-n", show_default=False, help="Only this namespace's pods.")] = "",
    output: Output = Format.TABLE,
) -> None:
    """Follow the stream of bind confirmations."""
    from tidepack_workers.cli.connection import run_events
    from tidepack_workers.queries import EventsQuery

    after = "0" if since_start or not follow else ""
    run_events(_connect(kubeconfig, context), EventsQuery(after, namespace, output=output.value), follow)


def history(
    subject: Annotated[
        list[str] | None,
        Argument(
            metavar="[pod|node|deployment NAME]",
            hidden=True,
            autocompletion=_first_word("pod", "node", "deployment", "statefulset", "job", "nodepool"),
        ),
    ] = None,
    since: Annotated[
        str,
        Option(metavar="WHEN", show_default=False, help=f"From when: {_TIME}. Without a name, the default is 24h."),
    ] = "",
    until: Until = "",
    limit: Annotated[int, Option(min=1, max=50_000, metavar="N", help="Show only the newest so many.")] = 2000,
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: PodNamespace = None,
    output: TableOutput = TableFormat.TABLE,
) -> None:
    """Show why nodes were bought and removed, and why pods were restarted, even after they are gone."""
    from tidepack_workers.cli.subjects import history_subject
    from tidepack_workers.queries import HistoryQuery

    connection = _connect(kubeconfig, context)
    kind, name, within = history_subject(subject or [], lambda: namespace or connection.default_namespace())
    query = HistoryQuery(kind, name, within if kind else namespace or "", since, until, limit, output=output.value)
    raise typer.Exit(connection.ask(query).exit_code)


def savings(
    since: Annotated[
        str, Option(metavar="WHEN", show_default=False, help=f"From when: {_TIME}. The default is 30d.")
    ] = "",
    until: Until = "",
    kubeconfig: Kubeconfig = None,
    context: KubeContext = None,
    namespace: Namespace = None,
    output: TableOutput = TableFormat.TABLE,
) -> None:
    """Show the bill by pool, its lower bound, the restarts, and what was saved since the migration."""
    from tidepack_workers.queries import SavingsQuery

    query = SavingsQuery(since, until, output=output.value)
    raise typer.Exit(_connect(kubeconfig, context, namespace).ask(query).exit_code)


COMMANDS = doctor, status, explain, events, history, savings
