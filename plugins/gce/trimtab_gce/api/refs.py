"""Where groups and VMs live, and the names that they go by."""

import re
from dataclasses import dataclass

_GROUP_URL = re.compile(r"https://\S*/projects/([^/\s]+)/(zones|regions)/([^/\s]+)/instanceGroups/([^/\s]+)")
_VM_URL = re.compile(r"(?:.*/)?projects/([^/]+)/zones/([^/]+)/instances/([^/]+)")


@dataclass(frozen=True, order=True)
class Location:
    """A project's zone, or its region. Locations fail independently, so each is read on its own."""

    project: str
    name: str
    regional: bool = False

    def __str__(self) -> str:
        return f"projects/{self.project}/{'regions' if self.regional else 'zones'}/{self.name}"


@dataclass(frozen=True, order=True)
class Mig:
    """A managed instance group."""

    location: Location
    name: str

    @classmethod
    def parse(cls, url: str) -> "Mig":
        match = _GROUP_URL.fullmatch(url)
        if not match:
            raise ValueError(
                "the URL must look like https://www.googleapis.com/compute/v1/projects/PROJECT/zones/ZONE/"
                "instanceGroups/NAME, or have regions/REGION in place of zones/ZONE"
            )
        project, scope, location, name = match.groups()
        return cls(Location(project, location, scope == "regions"), name)

    @property
    def url(self) -> str:
        """Cluster Autoscaler's name for the group, which users' priority rules already match."""
        return f"https://www.googleapis.com/compute/v1/{self.location}/instanceGroups/{self.name}"


@dataclass(frozen=True)
class Vm:
    project: str
    zone: str
    name: str

    @classmethod
    def parse(cls, url: str) -> "Vm | None":
        match = _VM_URL.fullmatch(url)
        return cls(*match.groups()) if match else None

    @property
    def provider_id(self) -> str:
        return f"gce://{self.project}/{self.zone}/{self.name}"

    @property
    def url(self) -> str:
        return f"https://www.googleapis.com/compute/v1/projects/{self.project}/zones/{self.zone}/instances/{self.name}"


def region_of(zone: str) -> str:
    return zone.rpartition("-")[0]


def last_part(url: str) -> str:
    return url.rpartition("/")[2]


def resource_path(url: str) -> str:
    """A URL from `projects/` on, because one resource is reached through several hosts and API versions."""
    return url[max(url.find("projects/"), 0) :]
