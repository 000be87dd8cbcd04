"""`trimtab hpa`: the HPAs that ScalingPolicy objects stand for, with no cluster."""

import json

from trimtab.config.flag import PATH, FlagSpec, one_of
from trimtab.config.options import Options
from trimtab.model.errors import InputError
from trimtab.report.kubernetes_yaml import yaml_documents
from trimtab.rightsizing.hpa import HPA_VERSIONS
from trimtab.rightsizing.sources.policy_files import hpas_for_files

FLAGS = (
    FlagSpec("filename", "A file or folder of ScalingPolicy objects, or - for stdin.", PATH, short="f", repeats=True),
    FlagSpec("output", "The format. Either way the result is one List.", one_of("yaml", "json"), "yaml", short="o"),
    FlagSpec("api-version", "The API version of the HPAs.", one_of(*HPA_VERSIONS), HPA_VERSIONS[0]),
)


def main(options: Options) -> int:
    paths = options["filename"]
    if not paths:
        raise InputError("name the ScalingPolicy objects with -f PATH.")
    listing = {"apiVersion": "v1", "kind": "List", "items": hpas_for_files(paths, options["api-version"])}
    as_json = options["output"] == "json"
    print(json.dumps(listing, indent=2) if as_json else yaml_documents([listing]).rstrip())
    return 0
