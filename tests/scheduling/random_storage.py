"""Random storage: classes, volumes, claims, capacities, attachments and attach limits."""

from tests.scheduling.dice import NODE_LABELS
from tests.support.objects import resource
from trimtab.model.cluster.nodes import HOSTNAME, REGION, ZONE

STORAGE = "storage.k8s.io/v1"
DISKS, POOLS = "disks.example.com", "pools.example.com"
BETA_ZONE = "failure-domain.beta.kubernetes.io/zone"
SIZES = ("1Gi", "5Gi", "10Gi")
# Keeps an object that is deleted in the state of being deleted.
LINGERING = {"finalizers": ["example.com/linger"]}


class Storage:
    """`objects` grows as pods are given volumes."""

    def __init__(self, dice, nodes):
        self._dice, self._nodes = dice, nodes
        self._claims = {}
        self.objects = [*self._classes(), *self._capacities(), *self._limits()]
        self.objects += [resource(STORAGE, "CSIDriver", POOLS, {"storageCapacity": dice.chance(0.85)})]
        self.objects += [self._free_volume(f"free-{number}") for number in range(dice.randint(3, 8))]

    def mount(self, pod):
        dice, metadata = self._dice, pod["metadata"]
        known = self._claims.setdefault(metadata["namespace"], [])
        volumes = {}
        for number in range(dice.choice((1, 1, 2, 2, 3))):
            name = f"{metadata['name']}-v{number}"
            if known and dice.chance(0.25):
                name = dice.choice(known)
            elif dice.chance(0.1):
                claim = self._claim(name, metadata["namespace"])
                claim["metadata"]["ownerReferences"] = [{"kind": "Pod", "name": metadata["name"]}]
                template = {"spec": {key: claim["spec"][key] for key in ("accessModes", "resources")}}
                volumes[name] = {"name": f"v{number}", "ephemeral": {"volumeClaimTemplate": template}}
            elif dice.chance(0.98):
                self._claim(name, metadata["namespace"])
                known.append(name)
            volumes.setdefault(name, {"name": f"v{number}", "persistentVolumeClaim": {"claimName": name}})
        pod["spec"]["volumes"] = list(volumes.values())

    def _classes(self):
        def topology():
            keys = self._dice.some(NODE_LABELS)
            return {"matchLabelExpressions": [{"key": k, "values": self._dice.some(NODE_LABELS[k])} for k in keys]}

        # The API server refuses a term that repeats another.
        topologies = {frozenset(e["key"] for e in t["matchLabelExpressions"]): t for t in (topology(), topology())}
        classes = {
            "anywhere": {"provisioner": DISKS},
            "fenced": {"provisioner": DISKS, "allowedTopologies": list(topologies.values())},
            "pooled": {"provisioner": POOLS},
            "local": {"provisioner": "kubernetes.io/no-provisioner"},
            "eager": {"provisioner": DISKS, "volumeBindingMode": "Immediate"},
        }
        waiting = {"volumeBindingMode": "WaitForFirstConsumer"}
        return [resource(STORAGE, "StorageClass", name) | waiting | fields for name, fields in classes.items()]

    def _capacities(self):
        dice = self._dice
        return [
            resource(STORAGE, "CSIStorageCapacity", f"pool-{zone}", namespace="blue")
            | {"storageClassName": "pooled"}
            | dice.maybe(0.9, capacity=dice.choice(SIZES))
            | dice.maybe(0.25, maximumVolumeSize=dice.choice(SIZES))
            | dice.maybe(0.9, nodeTopology=dice.maybe(0.9, matchLabels={ZONE: zone}))
            for zone in NODE_LABELS[ZONE]
        ]

    def _limits(self):
        def driver(name):
            return {"name": name, "nodeID": "id"} | self._dice.maybe(
                0.8, allocatable={"count": self._dice.randint(0, 4)}
            )

        limited = [node for node in self._nodes if self._dice.chance(0.7)]
        return [resource(STORAGE, "CSINode", node, {"drivers": [driver(DISKS), driver(POOLS)]}) for node in limited]

    def _claim(self, name, namespace):
        dice = self._dice
        spec = {
            "accessModes": dice.choices(("ReadWriteOnce", "ReadWriteMany", "ReadWriteOncePod"), (8, 1, 1.5)),
            "resources": {"requests": {"storage": dice.choice(SIZES)}},
            "storageClassName": dice.choices(
                ("anywhere", "fenced", "pooled", "local", "eager", "absent"), (2, 3, 6, 7, 0.5, 0.2)
            )[0],
        }
        claim = resource("v1", "PersistentVolumeClaim", name, spec, namespace=namespace)
        self.objects.append(claim)
        if dice.chance(0.4):
            self._bind(claim)
        elif dice.chance(0.1):
            claim["metadata"]["annotations"] = {"volume.kubernetes.io/selected-node": dice.choice(self._nodes)}
        elif dice.chance(0.1):
            self._volume_for(claim)["status"] = {"phase": dice.choice(("Available", "Bound"))}
        else:
            spec |= dice.maybe(0.35, selector={"matchLabels": {"speed": "fast"}}) | dice.maybe(0.2, volumeMode="Block")
        claim["metadata"] |= dice.maybe(0.03, **LINGERING)
        return claim

    def _bind(self, claim):
        dice, volume = self._dice, self._volume_for(claim)
        name = claim["spec"]["volumeName"] = volume["metadata"]["name"]
        claim["metadata"] |= dice.maybe(0.97, annotations={"pv.kubernetes.io/bind-completed": "yes"})
        claim |= dice.maybe(0.03, status={"phase": "Lost"})
        place = dice.choice(({ZONE: "a"}, {ZONE: "b__c"}, {BETA_ZONE: "a__b"}, {REGION: "east"}))
        volume["metadata"] |= dice.maybe(0.3, labels=place)
        if dice.chance(0.02):
            self.objects.remove(volume)
        if dice.chance(0.4):
            spec = {"attacher": DISKS, "nodeName": dice.choice(self._nodes), "source": {"persistentVolumeName": name}}
            self.objects.append(resource(STORAGE, "VolumeAttachment", name, spec))

    def _volume_for(self, claim):
        metadata, spec = claim["metadata"], claim["spec"]
        volume = self._volume(f"for-{metadata['name']}", spec["storageClassName"], spec["accessModes"], pinned=0.45)
        volume["spec"]["claimRef"] = {"namespace": metadata["namespace"], "name": metadata["name"]}
        self.objects.append(volume)
        return volume

    def _free_volume(self, name):
        dice = self._dice
        modes = ["ReadWriteOnce", *(["ReadWriteMany"] if dice.chance(0.3) else [])]
        volume = self._volume(name, dice.choice(("local", "local", "local", "fenced", "pooled")), modes, pinned=0.85)
        # No two are of one size, since the scheduler chooses among equals at random.
        volume["spec"]["capacity"] = {"storage": f"{dice.choice((1, 5, 10, 10)) * 1024 + int(name[-1])}Mi"}
        volume["spec"] |= dice.maybe(0.2, volumeMode="Block")
        volume["metadata"] |= dice.maybe(0.4, labels={"speed": "fast"}) | dice.maybe(0.06, **LINGERING)
        return volume | {"status": {"phase": "Available" if dice.chance(0.9) else "Released"}}

    def _volume(self, name, storage_class, modes, pinned):
        dice = self._dice
        source = {"csi": {"driver": DISKS, "volumeHandle": name}} if dice.chance(0.85) else {"hostPath": {"path": "/d"}}
        on_hosts = {"matchExpressions": [{"key": HOSTNAME, "operator": "In", "values": dice.some(self._nodes, 3)}]}
        terms = dice.several(lambda: dice.choice((on_hosts, dice.node_term())) or on_hosts)
        spec = {"storageClassName": storage_class, "accessModes": modes, "capacity": {"storage": dice.choice(SIZES)}}
        spec |= source | dice.maybe(pinned, nodeAffinity={"required": {"nodeSelectorTerms": terms}})
        return resource("v1", "PersistentVolume", name, spec)
