"""Rewrites the catalog from Google's APIs: `python -m trimtab_gce.catalog.refresh --project PROJECT`."""

import argparse
import sys
from collections.abc import Iterable, Iterator, Sequence
from datetime import UTC, datetime
from pathlib import Path
from typing import Any

import msgspec
from google.auth.exceptions import GoogleAuthError
from google.auth.transport.requests import AuthorizedSession

from trimtab.plugin import InputError
from trimtab_gce.api.credentials import credentials
from trimtab_gce.api.resources import MachineType
from trimtab_gce.catalog import facts, machines
from trimtab_gce.catalog.facts import Facts, MachineFacts
from trimtab_gce.catalog.skus import Rates, Sku

_COMPUTE_ENGINE_SERVICE = "6F81-5844-456A"


def main(arguments: Sequence[str] | None = None) -> int:
    parser = argparse.ArgumentParser(prog="python -m trimtab_gce.catalog.refresh", description=__doc__)
    parser.add_argument("--project", required=True, help="a project that may list machine types and read prices")
    parser.add_argument("--output", type=Path, default=facts.PATH, help="default: the installed catalog")
    parser.add_argument("--endpoint", default="", help="an emulator of both APIs, called with no credentials")
    options = parser.parse_args(arguments)
    try:
        session = AuthorizedSession(credentials(anonymous=bool(options.endpoint)))
        old = facts.shipped()
        rates = Rates(_skus(session, options.endpoint), old.region)
        new, unpriced = refreshed(old, _machine_types(session, options.endpoint, options.project), rates)
        facts.write(new, options.output)
    except (InputError, OSError, GoogleAuthError, msgspec.ValidationError) as error:
        print(f"The catalog was not changed: {error}", file=sys.stderr)
        return 1
    print(f"Wrote {len(new.machines)} machine types, dated {new.date}, to {options.output}")
    if unpriced:
        print(f"These kept their old price, if they had one: {', '.join(unpriced)}")
    return 0


def refreshed(old: Facts, types: Iterable[MachineType], rates: Rates) -> tuple[Facts, list[str]]:
    """The new facts, and the types whose prices could not be worked out. Types that are no longer sold stay."""
    found: dict[str, MachineFacts] = dict(old.machines)
    priced = set()
    for live in types:
        machine = machines.updated(old.machines.get(live.name), live)
        family = facts.family_of(live.name)
        price = rates.price(family, machine, spot=False)
        # Shared cores, bundled disks and other accelerators are billed by SKUs that nothing ties to a type.
        foreign = any(not each.guest_accelerator_type.startswith("nvidia-") for each in live.accelerators)
        if price and not (live.is_shared_cpu or live.bundled_local_ssds.partition_count or foreign):
            machine = msgspec.structs.replace(machine, price=price, spot_price=rates.price(family, machine, spot=True))
            priced.add(live.name)
        found[live.name] = machine
    if not priced:
        raise InputError(f"the APIs gave no machine type with a price in {old.region}; check the project's access")
    unpriced = sorted(found.keys() - priced)
    credit = "the Compute Engine and Cloud Billing APIs"
    if unpriced:
        earlier = old.credit.partition("; the rest from ")[2] or f"{old.credit}, of {old.date}"
        credit += f" for {len(priced)} types; the rest from {earlier}"
    today = datetime.now(UTC).date().isoformat()
    custom, gpus = {**old.custom_rates, **rates.custom()}, {**old.gpu_rates, **rates.gpus()}
    return Facts(1, today, old.region, credit, custom, gpus, found), unpriced


def _machine_types(session: Any, endpoint: str, project: str) -> Iterator[MachineType]:
    url = f"{endpoint or 'https://compute.googleapis.com'}/compute/v1/projects/{project}/aggregated/machineTypes"
    for page in _pages(session, url):
        for zone in page.get("items", {}).values():
            yield from msgspec.convert(zone.get("machineTypes", []), list[MachineType])


def _skus(session: Any, endpoint: str) -> Iterator[Sku]:
    url = f"{endpoint or 'https://cloudbilling.googleapis.com'}/v1/services/{_COMPUTE_ENGINE_SERVICE}/skus"
    for page in _pages(session, url):
        yield from msgspec.convert(page.get("skus", []), list[Sku])


def _pages(session: Any, url: str) -> Iterator[dict[str, Any]]:
    token = None
    while True:
        reply = session.get(url, params={"pageToken": token}, timeout=60)
        reply.raise_for_status()
        yield (page := reply.json())
        if not (token := page.get("nextPageToken")):
            return


if __name__ == "__main__":
    sys.exit(main())
