"""Seeded clusters of DRA devices, and pods whose claims are to be judged against them."""

from tests.scheduling.dice import Dice
from tests.scheduling.random_clusters import PODS_JUDGED, Trial
from tests.support import devices, objects
from tests.support.devices import DRIVER, at_least, attribute

NIC = "nic.example.com"
ROOT = "resource.kubernetes.io/pcieRoot"
_MEMORY = f"device.capacity['{DRIVER}'].memory"
SELECTORS = (
    f"{attribute('model')} == 'A100'",
    f"{attribute('model')} != 'T4'",
    f"{attribute('model')}.lowerAscii().matches('^[ah]1')",
    f"{attribute('model')} in ['T4', 'H100']",
    f"{attribute('index')} < 2",
    f"{attribute('index')} % 2 == 0 || {attribute('ecc')}",
    f"!{attribute('ecc')}",
    at_least("40Gi"),
    f"{_MEMORY} == quantity('16384Mi')",
    f"{_MEMORY}.isLessThan(quantity('50G'))",
    f"{_MEMORY}.sub(quantity('20Gi')).add(1).isGreaterThan(quantity('0'))",
    f"{_MEMORY}.isInteger() && {_MEMORY}.asInteger() > 20000000000",
    f"{_MEMORY}.asApproximateFloat() < 8e10",
    f"{attribute('version')}.isGreaterThan(semver('1.10.0-rc.1'))",
    f"{attribute('version')}.compareTo(semver('v1.10', true)) <= 0",
    f"{attribute('version')}.major() == 1 && {attribute('version')}.minor() > 2",
    f"{attribute('version')} == semver('2.0.0')",
    f"{attribute('?profile')}.orValue('whole') == 'whole'",
    f"has({attribute('profile')}) && {attribute('profile')} == '1g'",
    f"cel.bind(gpu, device.attributes['{DRIVER}'], gpu.ecc || gpu.index > 0)",
    "!('anything' in device.attributes['unknown.example.com'])",
    "!('unknown.example.com' in device.attributes)",
    f"device.attributes['{DRIVER}'].exists(name, name.startsWith('prof'))",
    "device.attributes['resource.kubernetes.io'].pcieRoot == 'pci0'",
)
# Each fails on every GPU, since the order in which the scheduler tries pools is not fixed.
FAILING = (f"{attribute('absent')} == 1", f"{attribute('model')} > 3", attribute("model"))


def random_trial(seed):
    return _Maker(seed).trial()


class _Maker:
    def __init__(self, seed):
        self._dice = Dice(seed)
        self._objects = [
            devices.device_class("gpu"),
            devices.device_class("large", at_least("32Gi")),
            devices.device_class("nic", driver=NIC),
        ]
        # Claims that a pod can name.
        self._held = []

    def trial(self):
        for number in range(self._dice.randint(3, 6)):
            self._node(f"n{number}")
        if self._dice.chance(0.6):
            self._fabric()
        newcomers = [self._pod(f"p{number}") for number in range(PODS_JUDGED)]
        return Trial(objects=self._objects, newcomers=newcomers)

    def _node(self, name):
        dice = self._dice
        self._objects.append(objects.node(name, cpu=dice.choice(("1", "4", "4")), labels={"rack": dice.choice("xy")}))
        if dice.chance(0.85):
            model = dice.choice(("T4", "A100", "H100"))
            self._publish(name, DRIVER, [self._gpu(index, model) for index in range(dice.choice((1, 2, 4, 4, 6)))])
        if dice.chance(0.5):
            self._publish(name, NIC, [self._nic(f"nic-{index}") for index in range(dice.randint(1, 2))])

    def _gpu(self, index, usual):
        dice = self._dice
        model = usual if dice.chance(0.75) else dice.choice(("T4", "A100", "H100"))
        return devices.device(
            f"gpu-{index}",
            {"T4": "16Gi", "A100": "40Gi", "H100": "80Gi"}[model],
            model=model,
            index=index,
            ecc=dice.chance(0.5),
            version={"version": dice.choice(("1.2.3", "1.10.0-rc.1", "1.10.0-rc.12", "1.10.0", "2.0.0"))},
            **{ROOT: f"pci{dice.randrange(2)}"},
            **dice.maybe(0.3, profile=dice.choice(("1g", "2g"))),
            **dice.maybe(0.85, numa=dice.choice((0, 0, 1, "0"))),
        )

    def _nic(self, name):
        return devices.device(name, **{ROOT: f"pci{self._dice.randrange(2)}"})

    def _publish(self, pool, driver, own, **reach):
        dice = self._dice
        parts = [own[:1], own[1:]] if dice.chance(0.3) else [own]
        count = len(parts) + dice.chance(0.04)
        for number, part in enumerate(parts):
            name = f"{pool}-{driver}-{number}"
            self._objects.append(
                devices.resource_slice(pool, part, driver=driver, name=name, slices=count, generation=2, **reach)
            )
        if driver == DRIVER and dice.chance(0.25):
            old = [self._gpu(index, "H100") for index in range(10, 14)]
            self._objects.append(devices.resource_slice(pool, old, name=f"{pool}-old", generation=1))
        for device in (each for each in own if dice.chance(0.25)):
            self._allocate(pool, driver, device["name"], reach)

    def _fabric(self):
        rack = {"nodeSelectorTerms": [{"matchExpressions": [{"key": "rack", "operator": "In", "values": ["x"]}]}]}
        reach = self._dice.choice(({"allNodes": True}, {"nodeSelector": rack}))
        self._publish("fabric", NIC, [self._nic(f"port-{index}") for index in range(2)], **reach)

    def _allocate(self, pool, driver, device, reach):
        name, admin = f"held-{len(self._held)}", self._dice.maybe(0.25, adminAccess=True)
        wanted = devices.wanted(of="gpu" if driver == DRIVER else "nic", **admin)
        held = devices.allocated(devices.claim(name, wanted), pool, [device], "someone", driver=driver)
        allocation = held["status"]["allocation"]
        allocation["devices"]["results"][0] |= admin
        if reach:
            allocation["nodeSelector"] = reach.get("nodeSelector")
        self._objects.append(held)
        self._held.append(name)

    def _pod(self, name):
        dice, claims = self._dice, []
        for number in range(dice.choice((1, 1, 1, 2))):
            if self._held and dice.chance(0.1):
                claims.append(dice.choice(self._held))
            else:
                claims.append(f"{name}-{number}")
                self._objects.append(self._claim(claims[-1]))
        named = [{"name": f"c{n}", "resourceClaimName": claim} for n, claim in enumerate(dict.fromkeys(claims))]
        return objects.pod(name, cpu=dice.choice(("100m", "100m", "2")), resourceClaims=named)

    def _claim(self, name):
        dice = self._dice
        requests = [
            dice.several(self._wanted, 3) if dice.chance(0.25) else self._wanted(**dice.maybe(0.1, adminAccess=True))
            for _ in range(dice.choice((1, 1, 2, 2, 3)))
        ]
        made = devices.claim(name, *requests)
        names = [f"r{number}" for number in range(len(requests))]
        names += [f"r{number}/a0" for number, each in enumerate(requests) if isinstance(each, list)]
        if dice.chance(0.35):
            matched = dice.choice((f"{DRIVER}/numa", f"{DRIVER}/model", ROOT))
            constraint = {"matchAttribute": matched, **dice.maybe(0.5, requests=dice.some(names))}
            made["spec"]["devices"]["constraints"] = [constraint]
        return made

    def _wanted(self, **fields):
        dice = self._dice
        of = dice.choices(("gpu", "large", "nic", "absent"), (60, 15, 20, 1))[0]
        expressions = dice.some(SELECTORS, dice.choice((1, 1, 2))) if of != "nic" and dice.chance(0.6) else []
        if of != "nic" and dice.chance(0.02):
            expressions = [dice.choice(FAILING)]
        return devices.wanted(dice.choices((1, 2, 3, None), (12, 4, 1, 2))[0], *expressions, of=of, **fields)
