"""`trimtab hpa`: the HPAs that ScalingPolicy objects stand for, with no cluster."""

import json
from typing import Any

import yaml

from trimtab.cli.flag import PATH, Flag, one_of
from trimtab.cli.options import Options
from trimtab.kube.files import FileObject, read_objects
from trimtab.model.errors import InputError
from trimtab.workloads.hpa import API_VERSION, HPA_VERSIONS, KIND, PolicyError, hpa_for

FLAGS = (
    Flag("filename", "A file or folder of ScalingPolicy objects, or - for stdin.", PATH, short="f", repeats=True),
    Flag("output", "The format. Either way the result is one List.", one_of("yaml", "json"), "yaml", short="o"),
    Flag("api-version", "The API version of the HPAs.", one_of(*HPA_VERSIONS), HPA_VERSIONS[0]),
)


def main(options: Options) -> int:
    paths = options["filename"]
    if not paths:
        raise InputError("name the ScalingPolicy objects with -f PATH.")
    policies = [obj for obj in read_objects(paths) if obj.kind == KIND and obj.api_group in ("", "trimtab.dev")]
    if not policies:
        raise InputError(
            f"{', '.join(paths)}: there is no {KIND}. One has `apiVersion: {API_VERSION}`, `kind: {KIND}`."
        )
    hpas: dict[tuple[str, str], dict[str, Any]] = {}
    problems = []
    for policy in policies:
        try:
            hpa = _hpa(policy, options["api-version"])
            if hpas.setdefault((policy.namespace, policy.name), hpa) != hpa:
                raise PolicyError("another policy has the same metadata.name. Rename or remove one.")
        except PolicyError as error:
            problems.append(f"{policy.where}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    listing = {"apiVersion": "v1", "kind": "List", "items": list(hpas.values())}
    as_json = options["output"] == "json"
    print(json.dumps(listing, indent=2) if as_json else yaml.safe_dump(listing, sort_keys=False).rstrip())
    return 0


def _hpa(policy: FileObject, api_version: str) -> dict[str, Any]:
    if policy.api_version != API_VERSION:
        raise PolicyError(f"apiVersion is {policy.api_version or 'missing'}. Make it {API_VERSION}.")
    return hpa_for(policy.json(), api_version)
