"""Flags, environment variables and per-group options."""

import re

import pytest

from tests.plugins.clusterapi.reading import CAPI, group, groups, running
from tests.support.cluster_api.objects import Dialect
from trimtab.plugin import GroupOptions, InputError, InstanceState, ProviderConfig
from trimtab.plugin.manager import Plugins
from trimtab_clusterapi import hooks

PLUGINS = Plugins([hooks])


def with_options(dialect=CAPI, **options):
    annotations = {f"{dialect.group}/autoscaling-options-{name}": value for name, value in options.items()}
    return dialect.scalable("workers", annotations=annotations)


def test_every_option():
    found = group(
        with_options(
            scaledownutilizationthreshold="0.7",
            scaledowngpuutilizationthreshold="0",
            scaledownunneededtime="1H30M",
            scaledownunreadytime="0s",
            maxnodeprovisiontime="20m",
            maxnodestartuptime="90s",
        )
    )
    assert PLUGINS.group_options(found) == GroupOptions(
        utilization_threshold=0.7,
        gpu_utilization_threshold=0,
        unneeded_time=5400,
        unready_time=0,
        max_provision_time=1200,
        max_startup_time=90,
    )


@pytest.mark.parametrize(
    ("name", "value", "message"),
    [
        ("scaledownutilizationthreshold", "50", "'50' is not a share from 0 to 1"),
        ("scaledownutilizationthreshold", "nan", "'nan' is not a share from 0 to 1"),
        ("scaledownunreadytime", "10", "'10' is not a duration"),
        ("scaledownunreadytime", "-1m", "'-1m' is negative"),
        ("scaledownunneeded", "1m", "there is no such option"),
    ],
)
def test_a_bad_option_is_reported_and_leaves_the_flag_in_force(name, value, message):
    found = group(with_options(maxnodestartuptime="1m", **{name: value}))
    assert PLUGINS.group_options(found) == GroupOptions(max_startup_time=60)
    (assumption,) = found.assumptions
    assert f"autoscaling-options-{name}: {message}" in assumption


def test_keys_follow_capi_group(monkeypatch):
    custom = Dialect("machines.example.com")
    owner = custom.scalable("other", 0, kind="MachineSet", bounds=(0, 7))
    objects = (
        with_options(custom, scaledownunneededtime="1m"),
        owner,
        running(owner, "m", custom, annotations={custom.mark: ""}),
    )
    assert groups(*objects) == []

    monkeypatch.setenv("CAPI_GROUP", custom.group)
    with_option, with_machine = groups(*objects)
    assert PLUGINS.group_options(with_option) == GroupOptions(unneeded_time=60)
    assert (with_machine.max_size, with_machine.instances[0].state) == (7, InstanceState.DELETING)
    assert PLUGINS.annotation_keys("clusterapi") == {
        "min_size": "machines.example.com/cluster-api-autoscaler-node-group-min-size",
        "max_size": "machines.example.com/cluster-api-autoscaler-node-group-max-size",
        "options_prefix": "machines.example.com/autoscaling-options-",
        "delete_machine": "machines.example.com/delete-machine",
        "machine": "machines.example.com/machine",
        "cluster_namespace": "machines.example.com/cluster-namespace",
        "cluster_name": "machines.example.com/cluster-name",
    }


def test_the_ebs_zone_label_does_not_make_groups_differ():
    assert PLUGINS.ignored_labels("clusterapi") == {"topology.ebs.csi.aws.com/zone"}


@pytest.mark.parametrize(
    ("flag", "message"),
    [
        ("asg:tag=a", "must start with 'clusterapi:'"),
        ("clusterapi", "must start with 'clusterapi:'"),
        ("clusterapi:namespace", "'namespace' needs a key and a value"),
        ("clusterapi:clusterName=", "'clusterName=' needs a key and a value"),
        ("clusterapi:namespace=a,namespace=b", "namespace is given twice"),
    ],
)
def test_bad_discovery_flags_are_refused_offline(flag, message):
    with pytest.raises(InputError, match=f"--node-group-auto-discovery={re.escape(flag)}: .*{message}"):
        PLUGINS.provider("clusterapi").check(ProviderConfig(node_group_auto_discovery=(flag,)))


@pytest.mark.parametrize(
    ("name", "value"),
    [("CAPI_GROUP", "cluster.x-k8s.io/v1beta1"), ("CAPI_VERSION", "beta2"), ("CAPI_SCALE_ZERO_DEFAULT_ARCH", "x86_64")],
)
def test_bad_environment_variables_are_refused_offline(monkeypatch, name, value):
    monkeypatch.setenv(name, value)
    with pytest.raises(InputError, match=f"{name} is '{value}'. Set it to"):
        PLUGINS.provider("clusterapi").check(ProviderConfig())
