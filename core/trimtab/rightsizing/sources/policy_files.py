"""The HPAs that the ScalingPolicy objects in files stand for."""

from collections.abc import Sequence
from typing import Any

from trimtab.config.flag import did_you_mean
from trimtab.inputs.files.objects import FileObject, read_objects
from trimtab.model.errors import InputError
from trimtab.rightsizing.hpa import API_VERSION, KIND, PolicyError, hpa_for, target_of
from trimtab.rightsizing.objects import Ref

_HEADER = f"`apiVersion: {API_VERSION}`, `kind: {KIND}`"


def hpas_for_files(paths: Sequence[str], api_version: str) -> list[dict[str, Any]]:
    """Raises InputError, which lists every policy at fault."""
    policies = list(filter(_is_meant_as_policy, read_objects(paths, if_no_kind=f"Add it. A policy has {_HEADER}.")))
    if not policies:
        raise InputError(f"{', '.join(paths)}: there is no {KIND}. One has {_HEADER}.")
    hpas: dict[tuple[str, str], dict[str, Any]] = {}
    scaled_by: dict[Ref, str] = {}
    problems = []
    for policy in policies:
        try:
            hpa = _hpa(policy, api_version)
            if hpas.setdefault((policy.namespace, policy.name), hpa) != hpa:
                raise PolicyError("another policy has the same metadata.name. Rename or remove one.")
            if (rival := scaled_by.setdefault(target_of(hpa), policy.name)) != policy.name:
                raise PolicyError(f"policy {rival} has the same spec.targetRef, and their HPAs would fight. Keep one.")
        except PolicyError as error:
            problems.append(f"{policy.where}: {error}")
    if problems:
        raise InputError("\n".join(problems))
    return list(hpas.values())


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
