"""The flags that several commands share.

A command that talks to a cluster takes `Kubeconfig`, `KubeContext` and perhaps `Namespace`, and passes them to
`use_cluster`. After that, `wiring.kube_client(load_settings())` gives a client that honours them.
"""

import os
from enum import StrEnum
from typing import Annotated

from typer import Context, Option


class Format(StrEnum):
    TABLE = "table"
    JSON = "json"


class TableFormat(StrEnum):
    TABLE = "table"
    JSON = "json"
    CSV = "csv"


def _contexts(ctx: Context) -> list[str]:
    from tidepack.adapters.kube.client import context_names

    return context_names(ctx.params.get("kubeconfig") or ctx.find_root().params.get("kubeconfig") or "")


Output = Annotated[Format, Option("--output", "-o", help="For people, or for programs.")]
TableOutput = Annotated[TableFormat, Option("--output", "-o", help="For people, for programs, or for a spreadsheet.")]
Kubeconfig = Annotated[str | None, Option(metavar="FILE", help="A kubeconfig file, instead of the usual ones.")]
KubeContext = Annotated[
    str | None, Option("--context", metavar="NAME", help="The kubeconfig's context to use.", autocompletion=_contexts)
]
Namespace = Annotated[str | None, Option("--namespace", "-n", help="The namespace that tidepack runs in.")]


def override(**settings: str | None) -> None:
    """Flags beat the environment, and reach child processes through it."""
    os.environ.update({f"TIDEPACK_{name.upper()}": value for name, value in settings.items() if value})


def use_cluster(kubeconfig: str | None, context: str | None, namespace: str | None = None) -> None:
    """`namespace` is the one that tidepack runs in."""
    override(kubeconfig=kubeconfig, context=context, namespace=namespace)
