"""`trimtab run` on a real control plane, with boto3 talking to the stand-in under Cluster Autoscaler's IAM policy."""

import threading
from collections import Counter

import pytest

from tests.plugins.aws.cloud import CLUSTER_AUTOSCALER_POLICY, ENABLED, MINIMAL_POLICY, STOCKOUT, TEMPLATE_TAG, refuse
from tests.plugins.aws.making import MAKING_POLICY, MakingCloud
from tests.plugins.aws.restless_cloud import QUEUE, QUEUEING, SPOT, RestlessCloud
from tests.support import objects
from tests.support.real.api import NODES, PODS
from tests.support.real.autoscaler import AUTOSCALER_RIGHTS
from tests.support.real.provisioning import make_and_wind_down
from tests.support.waiting import consistently, eventually

ZONE, EBS_ZONE = "topology.kubernetes.io/zone", "topology.ebs.csi.aws.com/zone"
OF_PRODUCTION = "kubernetes.io/cluster/prod"
SIZES = {"m5.large": ("1930m", "7000Mi"), "m5.xlarge": ("3920m", "14500Mi"), "c6i.2xlarge": ("7910m", "14500Mi")}


class WholeCloud(MakingCloud, RestlessCloud):
    pass


@pytest.fixture
def cloud(kubelets):
    """A cloud on the real clock, whose instances become nodes that are named by their ids."""
    cloud, stopping = WholeCloud(), threading.Event()
    cloud.allowed = CLUSTER_AUTOSCALER_POLICY
    cloud.boot_seconds = 0.5

    def boot(group, instance):
        name, zone, instance_type = (instance[key] for key in ("InstanceId", "AvailabilityZone", "InstanceType"))
        tags = {tag["Key"]: tag["Value"] for tag in group["Tags"]}
        if OF_PRODUCTION in tags:
            return
        labels = {key.removeprefix(f"{TEMPLATE_TAG}label/"): tags[key] for key in tags if "/label/" in key}
        labels |= {ZONE: zone, EBS_ZONE: zone, "node.kubernetes.io/instance-type": instance_type}
        cpu, memory = SIZES[instance_type]
        node = objects.node(name, cpu=cpu, memory=memory, labels=labels, provider_id=f"aws:///{zone}/{name}")
        kubelets.boot(node, register_after=cloud.boot_seconds)

    def keep_settling():
        while not stopping.wait(0.2):
            cloud.settle()

    cloud.on_launch, cloud.on_terminate = boot, lambda instance: kubelets.terminate(instance["InstanceId"])
    settling = threading.Thread(target=keep_settling)
    settling.start()
    yield cloud
    stopping.set()
    settling.join()


@pytest.fixture
def start(server, control_plane, run_trimtab, monkeypatch):
    monkeypatch.delenv("AWS_MAX_ATTEMPTS")
    kubeconfig = control_plane.user("trimtab", AUTOSCALER_RIGHTS)
    usual = ("--cloud-provider=aws", f"--node-group-auto-discovery=asg:tag={ENABLED}", f"--kubeconfig={kubeconfig}")
    yield lambda *flags: run_trimtab(*usual, *flags)
    # Shown if the test failed.
    for node in control_plane.api.items(NODES):
        print(node["metadata"]["name"], node["metadata"].get("annotations"), node["spec"])
    for pod in control_plane.api.items(PODS):
        print(pod["metadata"]["name"], pod["spec"].get("nodeName") or pod["status"])


def pool(name, **options):
    tags = {f"autoscaling-options/{option}": value for option, value in options.items()} | {"label/pool": name}
    return {TEMPLATE_TAG + key: value for key, value in tags.items()}


def sizes(cloud, *names):
    return [len(cloud.ids(name)) for name in names]


def test_up_from_zero_across_zones_past_a_stockout_and_down_again(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        for zone in "abc":
            cloud.add_group(f"web-{zone}", zones=zone, tags=pool("web"))
        cloud.add_group("batch-cheap", tags=pool("batch"))
        cloud.add_group("batch-dear", instance_type="m5.xlarge", tags=pool("batch", scaledownunneededtime="1h"))
        cloud.failing["batch-cheap"] = STOCKOUT
    cloud.page_size = 2
    for action in ("DescribeAutoScalingGroups", "SetDesiredCapacity", "TerminateInstanceInAutoScalingGroup"):
        cloud.before[action] = refuse("Throttling", times=1)
    web = api.create(objects.deployment("web", 6, cpu="1500m", nodeSelector={"pool": "web"}))
    batch = api.create(objects.deployment("batch", 1, cpu="1500m", nodeSelector={"pool": "batch"}))
    trimtab = start("--balance-similar-node-groups", "--leader-elect=false")

    eventually(lambda: len(kubelets.running()) == 7, "every pod to run", timeout=60)
    assert sizes(cloud, "web-a", "web-b", "web-c", "batch-cheap", "batch-dear") == [2, 2, 2, 0, 1]
    assert trimtab.events("We currently do not have sufficient")

    api.scale(batch, 0)
    api.scale(web, 0)
    eventually(lambda: sizes(cloud, "web-a", "web-b", "web-c") == [0, 0, 0], "the empty nodes to go", timeout=60)
    consistently(lambda: sizes(cloud, "batch-dear") == [1], "the group's own unneeded time keeps its node")
    # It has no instance that AWS could pick, so its unfilled place was taken back.
    assert cloud.groups["batch-cheap"]["DesiredCapacity"] == 0
    assert (cloud.victims, len(kubelets.booted)) == ([], 7)


def test_a_drifted_node_is_replaced_after_a_drain(cloud, control_plane, kubelets, start, tmp_path):
    api = control_plane.api
    with cloud.lock:
        asg = cloud.add_group("web", 1)
        asg["LaunchTemplate"] = cloud.add_version("web", ImageId="ami-2")
    [old] = cloud.ids("web")
    api.create(objects.deployment("web", 2, cpu="800m"))
    api.create(objects.disruption_budget("web", maxUnavailable=1))
    eventually(lambda: len(kubelets.running()) == 2, timeout=60)
    config = tmp_path / "config.yaml"
    config.write_text("{apiVersion: trimtab.dev/v1alpha1, kind: Config, disruption: [{groups: [web]}]}")
    start(f"--config={config}")

    eventually(lambda: old in kubelets.terminated and len(kubelets.running()) == 2, "the replacement", timeout=60)
    # Each replica gets a node of its own.
    assert ([new["LaunchTemplate"]["Version"] for new in asg["Instances"]], asg["DesiredCapacity"]) == (["2", "2"], 2)
    assert (kubelets.killed_undrained, cloud.victims, len(kubelets.booted)) == ([], [], 3)


def test_pitfall_1_an_overestimated_group_is_tried_once_even_across_a_restart(cloud, control_plane, kubelets, start):
    with cloud.lock:
        cloud.add_group("small")
    # With no overhead an m5.large is expected to offer 7518Mi. Its nodes offer 7000Mi.
    big = control_plane.api.create(objects.deployment("big", 1, memory="7200Mi"))
    first = start("--vm-memory-overhead=0")
    eventually(lambda: first.events("the largest group offers 6.84 GiB"), "the real size to be learned", timeout=60)
    control_plane.api.scale(big, 0)
    eventually(lambda: kubelets.terminated, "the node that proved too small to go", timeout=60)
    first.terminate()

    with cloud.lock:
        cloud.add_group("large", instance_type="m5.xlarge")
    control_plane.api.scale(big, 1)
    start("--vm-memory-overhead=0")
    eventually(lambda: kubelets.running("big"), "the pod to run", timeout=60)
    assert [request["AutoScalingGroupName"] for request in cloud.requests("SetDesiredCapacity")] == ["small", "large"]


def test_pitfall_7_an_instance_that_comes_as_it_is_given_up_on_goes_by_its_id(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        asg = cloud.add_group("web", 1, NewInstancesProtectedFromScaleIn=True)
        cloud.failing["web"] = STOCKOUT
    [busy] = cloud.ids("web")

    def launch_just_before_the_lowering(request):
        if request["DesiredCapacity"] == 1:
            cloud.failing.clear()
            cloud.settle()

    cloud.before["SetDesiredCapacity"] = launch_just_before_the_lowering
    api.create(objects.deployment("web", 1, cpu="1500m"))
    eventually(lambda: kubelets.running("web"))
    job = api.create(objects.deployment("job", 1, cpu="1500m"))
    start("--nodes=1:10:web")
    eventually(lambda: kubelets.running("job"), "the late instance to be used", timeout=60)
    assert (asg["DesiredCapacity"], sizes(cloud, "web")) == (1, [2])

    api.scale(job, 0)
    eventually(lambda: cloud.ids("web") == [busy], "the late instance to go once it is idle", timeout=60)
    assert (asg["DesiredCapacity"], cloud.victims, kubelets.killed_undrained) == (1, [], [])


def test_another_clusters_group_is_neither_reaped_nor_grown(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        cloud.add_group("prod", 3, tags={OF_PRODUCTION: "owned"})
        cloud.add_group("prod-idle", tags={OF_PRODUCTION: "owned"})
        # Dearer, so that only its cluster speaks for it.
        cloud.add_group("staging", 1, instance_type="m5.xlarge", tags={"kubernetes.io/cluster/staging": "owned"})
    theirs = cloud.ids("prod")
    eventually(lambda: api.items(NODES))
    api.create(objects.deployment("web", 3, cpu="1500m"))
    start("--max-node-provision-time=3s")

    eventually(lambda: len(kubelets.running("web")) == 3, timeout=60)
    consistently(lambda: cloud.ids("prod") == theirs, "production keeps its instances", seconds=5)
    assert {request["AutoScalingGroupName"] for request in cloud.requests("SetDesiredCapacity")} == {"staging"}


def test_a_group_that_spans_zones_shrinks_level_under_the_minimal_policy(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        cloud.allowed = MINIMAL_POLICY
        cloud.add_group("web", 9, zones="abc")
    eventually(lambda: len(api.items(NODES)) == 9)
    api.create(objects.deployment("web", 2, cpu="1500m", nodeSelector={ZONE: "us-east-1a"}))
    eventually(lambda: len(kubelets.running("web")) == 2)
    start()

    eventually(lambda: sizes(cloud, "web") == [4], "all to go but the busy two, and one in each other zone", timeout=60)
    consistently(lambda: sizes(cloud, "web") == [4])
    assert (cloud.victims, kubelets.killed_undrained, len(kubelets.booted)) == ([], [], 9)


def test_capacity_that_comes_after_its_pods_have_gone_is_sent_back_unused(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        asg = cloud.add_group("web", 1)
        cloud.failing["web"] = STOCKOUT
    [busy] = cloud.ids("web")
    web = api.create(objects.deployment("web", 1, cpu="1500m"))
    eventually(lambda: kubelets.running("web"))
    api.scale(web, 4)
    trimtab = start("--scale-down-unneeded-time=1h")
    eventually(lambda: trimtab.events("keeps its unfilled capacity"), timeout=60)
    api.scale(web, 1)
    eventually(lambda: len(api.items(PODS)) == 1)

    with cloud.lock:
        cloud.boot_seconds = 30
        cloud.failing.clear()
    eventually(lambda: len(kubelets.terminated) == 3, "the three to come, and to go before they join", timeout=30)
    assert (asg["DesiredCapacity"], cloud.ids("web"), cloud.victims) == (1, [busy], [])


def test_pitfall_4_a_volumes_zone_is_served_by_the_group_that_is_pinned_there(cloud, control_plane, kubelets, start):
    api = control_plane.api
    with cloud.lock:
        cloud.add_group("spanning", 1, zones="abc")
        # Dearer, so that only its zone speaks for it.
        cloud.add_group("pinned", instance_type="m5.xlarge", zones="b")
    eventually(lambda: api.items(NODES))
    for name, zone in {"in-b": "us-east-1b", "in-d": "us-east-1d"}.items():
        for each in claim_in(name, zone):
            api.create(each)
        volumes = [{"name": "data", "persistentVolumeClaim": {"claimName": name}}]
        api.create(objects.deployment(name, 1, volumes=volumes))
    start("--scale-down-enabled=false")

    eventually(lambda: kubelets.running("in-b"), timeout=60)
    consistently(lambda: sizes(cloud, "spanning", "pinned") == [1, 1], "nothing is bought for the other zone's pod")
    assert Counter(request["AutoScalingGroupName"] for request in cloud.requests("SetDesiredCapacity")) == {"pinned": 1}


def test_only_the_leader_reads_the_queue_and_it_replaces_a_reclaimed_node_once(cloud, control_plane, kubelets, start):
    with cloud.lock:
        cloud.allowed |= QUEUEING
        cloud.add_group("web", 1, data=SPOT)
        cloud.add_group("other", zones="b", data=SPOT)
    [lost] = cloud.ids("web")
    control_plane.api.create(objects.deployment("web", 1, cpu="1500m"))
    eventually(lambda: kubelets.running("web"), timeout=60)
    cloud.warn(lost)
    start(f"--aws-interruption-queue={QUEUE}", "--dry-run")
    eventually(lambda: cloud.requests("DescribeInstanceStatus"), "the dry run to list the groups", timeout=60)
    consistently(lambda: not cloud.requests("GetQueueUrl"), "a dry run leaves the queue alone")

    cloud.warn(lost)
    start(f"--aws-interruption-queue={QUEUE}", "--scale-down-enabled=false")
    eventually(lambda: lost in kubelets.terminated and kubelets.running("web"), "the replacement", timeout=90)
    assert (sizes(cloud, "web", "other"), cloud.groups["web"]["DesiredCapacity"]) == ([0, 1], 0)
    assert (kubelets.killed_undrained, len(kubelets.booted), cloud.messages) == ([], 2, {})


def claim_in(name, zone):
    """An EBS volume in this zone, and a claim that is bound to it."""
    common = {"accessModes": ["ReadWriteOnce"], "storageClassName": ""}
    there = {"matchExpressions": [{"key": EBS_ZONE, "operator": "In", "values": [zone]}]}
    volume = {
        "capacity": {"storage": "1Gi"},
        "csi": {"driver": "ebs.csi.aws.com", "volumeHandle": name},
        "nodeAffinity": {"required": {"nodeSelectorTerms": [there]}},
    }
    claim = {"volumeName": name, "resources": {"requests": {"storage": "1Gi"}}}
    bound = {"pv.kubernetes.io/bind-completed": "yes"}
    return [
        objects.resource("v1", "PersistentVolume", name, common | volume),
        objects.resource("v1", "PersistentVolumeClaim", name, common | claim, namespace="default", annotations=bound),
    ]


def test_a_group_is_made_and_wound_down(cloud, control_plane, kubelets, start, tmp_path):
    with cloud.lock:
        cloud.allowed |= MAKING_POLICY
        cloud.source()
    make_and_wind_down(control_plane.api, kubelets, start, tmp_path, "c6i.2xlarge", cloud.made)
    assert (list(cloud.groups), len(cloud.requests("CreateAutoScalingGroup")), cloud.victims) == (["web"], 1, [])
