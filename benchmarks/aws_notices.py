"""Seconds from a spot warning in AWS to the request for its replacement at 1,000 full nodes, and calls at rest.

    python -m benchmarks.aws_notices

The real loop, the real provider and boto3 run on the real clock. AWS is a loopback server in the same process, so its
work is in the times, and the network's is not. The cluster is in memory, as in `benchmarks.interruptions`.
"""

import asyncio
import os
import random
import statistics
import time
from collections import Counter
from contextlib import asynccontextmanager

from msgspec.structs import replace

from benchmarks.interruptions import SETTINGS, FirstDecision, Surroundings, full_cluster
from tests.plugins.aws.cloud import ENABLED
from tests.plugins.aws.restless_cloud import POLLING, QUEUE, SPOT, RestlessCloud
from tests.plugins.aws.server import Server
from trimtab.control.loop import Autoscaler
from trimtab.control.runtime import ThreadRuntime
from trimtab.model.cluster.nodes import ZONE
from trimtab.model.frozen import FrozenMap
from trimtab.planning.expanders import CHEAPEST
from trimtab.plugin import ProviderConfig
from trimtab.plugin.describe import describe
from trimtab.plugin.manager import Plugins
from trimtab.plugin.offers import offers_for
from trimtab_aws import hooks
from trimtab_aws.api.client import AwsApi
from trimtab_aws.discovery import parse_discovery
from trimtab_aws.provider import AwsProvider

TRIALS, REST_SECONDS = 3, 60
TYPES = {"compute": "c6i.4xlarge", "general": "m6i.4xlarge", "memory": "r6i.4xlarge"}
PLUGINS = Plugins([hooks])


def on_aws(world):
    """The cluster, and a spot Auto Scaling group for each of its groups that has nodes."""
    cloud, place = RestlessCloud(), Surroundings(world)
    for group in (group for group in world.groups if group.listed.instances):
        family, _, zone = group.name.split("-")
        members = group.listed.instances
        cloud.add_group(group.name, len(members), instance_type=TYPES[family], zones=zone, data=SPOT, MaxSize=500)
        for member, instance_id in zip(members, cloud.ids(group.name), strict=True):
            node = world.cluster.nodes[member.id.removeprefix("i-")]
            labels = FrozenMap({**node.labels, ZONE: f"us-east-1{zone}"})
            place.index.put(replace(node, labels=labels, provider_id=f"aws:///us-east-1{zone}/{instance_id}"))
    return cloud, place


@asynccontextmanager
async def running(world, queue):
    cloud, place = on_aws(world)
    with Server(cloud.handle) as server:
        os.environ["AWS_ENDPOINT_URL"] = server.url
        discovery = parse_discovery(ProviderConfig(node_group_auto_discovery=(f"asg:tag={ENABLED}",)))
        listeners, first = [], FirstDecision()
        provider = AwsProvider(AwsApi(), discovery, queue=queue, changed=lambda: [tell() for tell in listeners])
        controller = Autoscaler(
            cluster=place,
            provider=provider,
            queue=provider,
            describe=lambda listed: describe(listed, PLUGINS, SETTINGS),
            find_offers=lambda source, ask, settings: offers_for(source, ask, PLUGINS, settings),
            lease=place,
            runtime=ThreadRuntime(),
            settings=lambda: SETTINGS,
            expanders=[CHEAPEST],
            observers=[first],
        )
        task = asyncio.create_task(controller.run())
        await first.wait()
        listeners.append(controller.provider_changed)
        yield cloud
        listeners.clear()
        task.cancel()


async def trial(world, queue, dice):
    async with running(world, queue) as cloud:
        if queue:
            await asyncio.sleep(dice.uniform(1, 3))
        else:
            # The worst moment: a poll has just been answered.
            polls = len(cloud.requests("DescribeSpotInstanceRequests"))
            while len(cloud.requests("DescribeSpotInstanceRequests")) == polls:
                await asyncio.sleep(0.02)
            await asyncio.sleep(0.05)
        assert not cloud.requests("SetDesiredCapacity")
        wall, cpu = time.time(), time.process_time()
        cloud.warn(dice.choice([each for name in cloud.groups for each in cloud.ids(name)]))
        async with asyncio.timeout(60):
            while not (grown := [at for at, action, _ in cloud.calls if action.endswith(":SetDesiredCapacity")]):
                await asyncio.sleep(0.02)
        return grown[0] - wall, time.process_time() - cpu


async def at_rest(world):
    async with running(world, QUEUE) as cloud:
        await asyncio.sleep(5)
        cloud.calls.clear()
        await asyncio.sleep(REST_SECONDS)
        return Counter("polling" if action in POLLING else action for _, action, _ in cloud.calls)


def main():
    os.environ.pop("AWS_PROFILE", None)
    os.environ |= {"AWS_ACCESS_KEY_ID": "dummy", "AWS_SECRET_ACCESS_KEY": "dummy", "AWS_REGION": "us-east-1"}
    os.environ["AWS_EC2_METADATA_DISABLED"] = "true"
    world, dice = full_cluster(), random.Random(1)
    print("| Notice by | Median seconds | Longest | Median CPU seconds |\n|---|---|---|---|")
    for way, queue in (("queue", QUEUE), ("polling", "")):
        wall, cpu = zip(*(asyncio.run(trial(world, queue, dice)) for _ in range(TRIALS)), strict=True)
        print(f"| {way} | {statistics.median(wall):.2f} | {max(wall):.2f} | {statistics.median(cpu):.2f} |", flush=True)
    print(f"\nCalls in {REST_SECONDS} s at rest: {dict(asyncio.run(at_rest(world)))}")


if __name__ == "__main__":
    main()
