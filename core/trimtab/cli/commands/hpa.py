"""`trimtab hpa`: the HPAs that ScalingPolicy objects stand for, with no cluster."""

import json
from typing import Any

from trimtab.config.flag import PATH, FlagSpec, did_you_mean, one_of
from trimtab.config.options import Options
from trimtab.inputs.files.objects import FileObject, read_objects
from trimtab.model.errors import InputError
from trimtab.report.kubernetes_yaml import yaml_documents
from trimtab.rightsizing.hpa import API_VERSION, HPA_VERSIONS, KIND, PolicyError, hpa_for, target_of
from trimtab.rightsizing.objects import Ref

FLAGS = (
    FlagSpec("filename", "A file or folder of ScalingPolicy objects, or - for stdin.", PATH, short="f", repeats=True),
    FlagSpec("output", "The format. Either way the result is one List.", one_of("yaml", "json"), "yaml", short="o"),
    FlagSpec("api-version", "The API version of the HPAs.", one_of(*HPA_VERSIONS), HPA_VERSIONS[0]),
)
_HEADER = f"`apiVersion: {API_VERSION}`, `kind: {KIND}`"


def main(options: Options) -> int:
    paths = options["filename"]
    if not paths:
        raise InputError("name the ScalingPolicy objects with -f PATH.")
    policies = list(filter(_is_meant_as_policy, read_objects(paths, if_no_kind=f"Add it. A policy has {_HEADER}.")))
    if not policies:
        raise InputError(f"{', '.join(paths)}: there is no {KIND}. One has {_HEADER}.")
    hpas: dict[tuple[str, str], dict[str, Any]] = {}
    scaled_by: dict[Ref, str] = {}
    problems = []
    for policy in policies:
        try:
            hpa = _hpa(policy, options["api-version"])
            if hpas.setdefault((policy.namespace, policy.name), hpa) != hpa:
                raise PolicyError("another policy has the same metadata.name. Rename or remove one.")
            if (rival := scaled_by.setdefault(target_of(hpa), policy.name)) != policy.name:
                raise PolicyError(f"policy {rival} has the same spec.targetRef, and their HPAs would fight. Keep one.")
        except PolicyError as error:
            problems.append(f"{policy.where}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    listing = {"apiVersion": "v1", "kind": "List", "items": list(hpas.values())}
    as_json = options["output"] == "json"
    print(json.dumps(listing, indent=2) if as_json else yaml_documents([listing]).rstrip())
    return 0


def _is_meant_as_policy(obj: FileObject) -> bool:
    """Other objects are passed over, so one with a misspelt kind or group would otherwise vanish without a word."""
    is_ours = not obj.api_group or "trimtab" in obj.api_group.lower()
    return is_ours and bool(did_you_mean(obj.kind, [KIND]))


def _hpa(policy: FileObject, api_version: str) -> dict[str, Any]:
    if policy.kind != KIND:
        raise PolicyError(f"there is no kind {policy.kind!r}. Make it {KIND}.")
    if policy.api_version != API_VERSION:
        raise PolicyError(f"apiVersion is {policy.api_version or 'missing'}. Make it {API_VERSION}.")
    hpa = hpa_for(policy.json(), api_version)
    # A uid belongs to one cluster. Any other would delete the HPA as an orphan.
    hpa["metadata"].pop("ownerReferences", None)
    return hpa
