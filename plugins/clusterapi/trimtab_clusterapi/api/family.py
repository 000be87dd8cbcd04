"""A node group as Cluster API holds it: the object that is scaled, with its MachineSets and Machines."""

from collections import defaultdict
from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from functools import cached_property

from trimtab_clusterapi.api import decrement, writers
from trimtab_clusterapi.api.schema import DEPLOYMENT, POOL, SET, Machine, Reference, Scalable
from trimtab_clusterapi.keys import DECREMENT, DEPLOYMENT_NAME, HONORS_MARK, PAUSED, REVISION, Keys


@dataclass(frozen=True, kw_only=True)
class Family:
    """Each property that returns `str | None` gives a reason that users will read, or None if it does not apply."""

    kind: str
    head: Scalable
    sets: tuple[Scalable, ...] = ()
    machines: tuple[Machine, ...] = ()
    keys: Keys

    @property
    def name(self) -> str:
        return f"{self.kind}/{self.namespace}/{self.head.metadata.name}"

    @property
    def namespace(self) -> str:
        return self.head.metadata.namespace

    @property
    def cluster_name(self) -> str:
        return self.cluster.partition("/")[2]

    @property
    def cluster(self) -> str:
        return cluster_of(self.head, self.keys)

    @property
    def replicas(self) -> int:
        return self.head.spec.replicas or 0

    @cached_property
    def live(self) -> tuple[Machine, ...]:
        return tuple(machine for machine in self.machines if not machine.metadata.deletion_timestamp)

    @cached_property
    def marked(self) -> tuple[Machine, ...]:
        """The live Machines that the controller would delete first, whoever marked them."""
        return tuple(machine for machine in self.live if self.keys.delete_machine in machine.metadata.annotations)

    @cached_property
    def without_machines(self) -> tuple[str, ...]:
        """The provider ids of a MachinePool's instances that no Machine stands for."""
        known = {instance_key(machine.spec.provider_id) for machine in self.machines} if self.kind == POOL else ()
        return tuple(listed for listed in self.head.spec.provider_ids if instance_key(listed) not in known)

    @property
    def surplus(self) -> int:
        """How many instances the controller has yet to delete or, if negative, to create."""
        return len(self.live) + len(self.without_machines) - self.replicas

    @cached_property
    def staying(self) -> frozenset[str]:
        """The names of the Machines that are neither being deleted nor sure to be.

        A marked Machine is sure to be if the surplus covers the marks. This is what makes a removal safe to repeat.
        """
        doomed = self.marked if self.surplus >= len(self.marked) else ()
        return frozenset(machine.name for machine in self.live) - {machine.name for machine in doomed}

    @cached_property
    def passed_over(self) -> tuple[str, ...]:
        """The names of the Machines that stay although the replicas were lowered for them."""
        return tuple(m.name for m in self.live if m.name in self.staying and decrement.may_have_been_made(m, self.head))

    @property
    def settled(self) -> bool:
        """Whether the controller has done all that it was asked to."""
        observed = self.head.status.observed_generation
        return self.surplus == 0 and (observed is None or observed >= self.head.metadata.generation)

    @property
    def paused(self) -> str | None:
        if PAUSED in self.head.metadata.annotations:
            return f"it has the annotation {PAUSED}"
        if self.head.status.reports("Paused", True):
            return "Cluster API reports that it, or its Cluster, is paused"
        if self.head.spec.replicas is None:
            return "its spec.replicas is not set"
        return writers.rival(self.head)

    @property
    def cannot_choose(self) -> str | None:
        """Why lowering the replicas would not remove a marked Machine."""
        if reason := self.ignores_marks:
            return reason
        return f"Cluster API has yet to create {-self.surplus} of its Machines" if self.surplus < 0 else None

    @property
    def ignores_marks(self) -> str | None:
        if self.without_machines:
            return "its instances have no Machines, so the one to remove cannot be named"
        pool = self.head.spec.template.spec.infrastructure_ref
        honors = self.head.metadata.annotations.get(HONORS_MARK, str(_is_known_to_honor_marks(pool))).lower()
        if self.kind == POOL and honors != "true":
            return (
                f"{pool.kind or 'its provider'} is not known to honor {self.keys.delete_machine}, so a busy node could "
                f'go in place of the drained one; if it does honor it, annotate the pool {HONORS_MARK}: "true"'
            )
        # A MachineSet does honor marks, and passes one over only by accident, as when another Machine is being deleted.
        if len(self.passed_over) > (0 if self.kind == POOL else 1):
            return self.kept(*self.passed_over)
        return None

    def kept(self, *names: str) -> str:
        return (
            f"Cluster API kept Machine {' and '.join(names)} although the replicas were lowered for it; "
            f"delete the Machine, or to try again remove its annotation {DECREMENT}"
        )

    @cached_property
    def outdated(self) -> frozenset[str]:
        """The names of the live Machines that Cluster API means to replace."""
        old = {machine_set.metadata.name for machine_set in self._old_sets}
        return frozenset(
            m.name for m in self.live if m.metadata.owner(SET) in old or m.status.reports("UpToDate", False)
        )

    @property
    def rollout(self) -> str | None:
        for old in self._old_sets:
            if old.spec.replicas or old.status.replicas:
                return f"Cluster API is rolling it out, and the older MachineSet {old.metadata.name} still has replicas"
        if self.outdated or self.head.status.reports("RollingOut", True):
            return "Cluster API is rolling it out"
        return None

    @cached_property
    def _old_sets(self) -> list[Scalable]:
        return sorted(self.sets, key=_age)[:-1]


def families(scalables: Mapping[str, Iterable[Scalable]], machines: Iterable[Machine], keys: Keys) -> list[Family]:
    """Sort objects, given by kind, into families. A MachineSet that a MachineDeployment owns heads none."""
    sets: dict[_Address, list[Scalable]] = defaultdict(list)
    heads = [(kind, head) for kind in (DEPLOYMENT, POOL) for head in scalables.get(kind, ())]
    head_of_set: dict[tuple[str, str], _Address] = {}
    for machine_set in scalables.get(SET, ()):
        own = machine_set.metadata
        owner = own.owner(DEPLOYMENT)
        address = (DEPLOYMENT, own.namespace, owner) if owner else (SET, own.namespace, own.name)
        head_of_set[own.namespace, own.name] = address
        if owner:
            sets[address].append(machine_set)
        else:
            heads.append((SET, machine_set))

    members: dict[_Address, list[Machine]] = defaultdict(list)
    for machine in sorted(machines, key=lambda machine: machine.name):
        own = machine.metadata
        members[head_of_set.get((own.namespace, own.owner(SET))) or _head_without_set(machine)].append(machine)

    by_address = {(kind, head.metadata.namespace, head.metadata.name): head for kind, head in heads}
    return [
        Family(kind=at[0], head=by_address[at], sets=tuple(sets[at]), machines=tuple(members[at]), keys=keys)
        for at in sorted(by_address)
    ]


def cluster_of(obj: Scalable | Machine, keys: Keys) -> str:
    """NAMESPACE/NAME, or nothing if the object names no cluster."""
    name = obj.spec.cluster_name or obj.metadata.labels.get(keys.cluster_name, "")
    return name and f"{obj.metadata.namespace}/{name}"


def instance_key(provider_id: str) -> str:
    """The part of a provider id that all who write it agree on. A scale set's last segment is only a counter."""
    return provider_id.lower() if "/virtualmachinescalesets/" in provider_id.lower() else provider_id.rpartition("/")[2]


# Kind, namespace and name.
_Address = tuple[str, str, str]


def _is_known_to_honor_marks(pool: Reference) -> bool:
    """These two providers delete marked Machines first. Most others only resize a cloud's group, which then chooses."""
    # Azure's has done so since mid-2024 and states no version. `apiGroup` came with v1beta2, a year later.
    return pool.kind == "DockerMachinePool" or (pool.kind == "AzureMachinePool" and bool(pool.api_group))


def _head_without_set(machine: Machine) -> _Address:
    own = machine.metadata
    if pool := own.owner(POOL):
        return POOL, own.namespace, pool
    # A Machine can be seen before its MachineSet is.
    return DEPLOYMENT, own.namespace, own.labels.get(DEPLOYMENT_NAME, "")


def _age(machine_set: Scalable) -> tuple[int, str, str]:
    own = machine_set.metadata
    revision = own.annotations.get(REVISION, "")
    return int(revision) if revision.isdecimal() else 0, own.creation_timestamp, own.name
