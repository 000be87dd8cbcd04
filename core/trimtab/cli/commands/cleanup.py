"""`trimtab cleanup`: lift the marks of a trimtab that is gone and has no successor."""

from contextlib import closing
from dataclasses import replace

from trimtab.config.flags import CLUSTER
from trimtab.config.options import Options
from trimtab.control.cleanup import clean_up
from trimtab.kube.api.client import connect

_HELP = {"kubeconfig": "The cluster's kubeconfig. Without it, the pod's service account is used."}
FLAGS = tuple(
    replace(flag, help=_HELP.get(flag.name, flag.help))
    for flag in CLUSTER.flags
    if flag.name in ("kubeconfig", "leader-elect-resource-name")
)


def main(options: Options) -> int:
    with closing(connect(options["kubeconfig"] or None)) as client:
        clean_up(client, options["leader-elect-resource-name"])
    return 0
