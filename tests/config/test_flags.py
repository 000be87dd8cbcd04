import re
from dataclasses import fields
from itertools import product

import pytest

from tests.support.parsing import HEADER, parse
from trimtab.config.flags import SETTING_FLAGS, SHARED
from trimtab.config.foreign_flags import IGNORED, REFUSED
from trimtab.model.errors import InputError
from trimtab.model.policy import Consolidation
from trimtab.model.settings import Settings

SYNTAX = [
    ("--scan-interval=1m30s", "scan-interval", 90),
    ("--scan-interval 1.5h", "scan-interval", 5400),
    ("--scan_interval=5s --scan-interval=7s", "scan-interval", 7),
    ("--scale-down-delay-after-add=0", "scale-down-delay-after-add", 0),
    ("--consolidate", "consolidate", True),
    ("--steer=F", "steer", False),
    ("--steer=0 --steer", "steer", True),
    ("--v=4", "v", 4),
    ("-v=4", "v", 4),
    ("-v 4", "v", 4),
    ("-v4", "v", 4),
    ("--nodes=0:1:a,b --nodes 1:2:c:d", "nodes", ("0:1:a,b", "1:2:c:d")),
    ("--expendable-pods-priority-cutoff -20", "expendable-pods-priority-cutoff", -20),
    ("--ignore-taint=a --startup-taint=b", "startup-taint", ("a", "b")),
    ("--max-empty-bulk-delete=3", "max-scale-down-parallelism", 3),
    ("--expander=priority,least-waste", "expander", ("priority", "least-waste")),
    ("--expander=price", "expander", ("cheapest",)),
    ("--cores-total=2:8", "cores-total", (2000, 8000)),
    ("--memory-total=0:1", "memory-total", (0, 2**30)),
    ("--address=[::1]:80", "address", ("::1", 80)),
    ("--vm-memory-overhead-percent=0.075", "vm-memory-overhead", 0.075),
    ("--cluster-name=", "cluster-name", ""),
]


@pytest.mark.parametrize(("line", "name", "value"), SYNTAX)
def test_go_syntax(line, name, value):
    assert parse(line)[name] == value


MISTAKES = {
    "--scale-down-uneeded-time=1m": "Did you mean --scale-down-unneeded-time?",
    "--racks-hal=west": "Did you mean --racks-hall?",
    "--no-steer": "Did you mean --steer=false?",
    "-dry-run": "Did you mean --dry-run?",
    "'--scan-interval 5s'": "join the flag and its value with =",
    "--scan-interval=10": "--scan-interval: '10' is not a duration",
    "--scan-interval=0": "too short",
    "--scale-down-unneeded-time=-1m": "too short",
    "--scale-down-unneeded-time=9999999999h": "too long",
    "--scan-interval": "--scan-interval needs a value",
    "--cluster-name --dry-run": "--cluster-name needs a value",
    "--steer=no": "neither true nor false",
    "--scale-down-enabled false": "takes its value after =",
    "--scale-down-utilization-threshold=50": "For 50%, write 0.5",
    "--scale-down-utilization-threshold=nan": "not a number",
    "--max-drain-parallelism=0": "1 or more",
    "--max-nodes-total=1.5": "not a whole number",
    "--max-total-unready-percentage=101": "from 0 to 100",
    "--cores-total=8:2": "write 2:8",
    "--address=8085": "write it like :8085",
    "--address=:70000": "write it like :8085",
    "--namespace=a/b": "not a Kubernetes name",
    "--vm-memory-overhead=7.5": "0.075",
    "--vm-memory-overhead=-0.05": "0.05",
    "--vm-memory-overhead=lots": "0.075",
    "--balancing-label=a --balancing-ignore-label=b": "remove --balancing-ignore-label",
    "--initial-node-group-backoff-duration=1h": "raise it to 1h",
    "--gpu-total=a100:0:8": "--gpu-total is not supported",
    "--capacity-quotas-enabled": "--capacity-quotas-enabled is not supported",
    "--memory-difference-ratio=0.1": "--memory-difference-ratio is not supported",
}


@pytest.mark.parametrize(("line", "message"), MISTAKES.items(), ids=MISTAKES)
def test_a_mistake_says_how_to_mend_it(line, message):
    with pytest.raises(InputError, match=re.escape(message)):
        parse(line)


def test_with_no_flags_the_settings_are_the_defaults():
    assert parse().settings == Settings()


def test_every_setting_has_a_flag_or_a_section_in_the_config():
    set_by_flags = {flag.name.replace("-", "_") for flag in SETTING_FLAGS}
    assert {field.name for field in fields(Settings)} - set_by_flags == {
        # Set by the name that the program is started under.
        "policies",
        "provisioning",
        "discounts",
        "scale_down_delay_after_add_is_set",
    }


def test_a_delay_that_is_given_at_its_default_still_counts_as_given():
    assert parse("--scale-down-delay-after-add=10m").settings == Settings(scale_down_delay_after_add_is_set=True)


def test_no_two_flags_share_a_name():
    names = [name for section in (*SHARED, IGNORED, REFUSED) for flag in section.flags for name in flag.names]
    assert len(names) == len(set(names))


def test_started_as_cluster_autoscaler_it_keeps_those_defaults():
    options = parse("--scale-down-enabled false", drop_in=True)
    assert options.settings == Settings(
        protect_workloads=False,
        expander=("least-waste",),
        steer=False,
        enable_provisioning_requests=False,
        enable_gangs=False,
        capacity_buffer_controller_enabled=False,
        capacity_buffer_pod_injection_enabled=False,
        handle_interruptions=False,
        max_graceful_termination_sec=600,
        scale_down_enabled=True,
    )
    assert options["cloud-provider"] == "gce"
    assert "Ignoring 'false'" in next(options.warnings())
    assert parse("--steer", drop_in=True).settings.steer


def test_flags_with_no_effect_are_warned_about():
    options = parse("--profiling --estimator binpacking --logtostderr=true --stderrthreshold=info --feature-gates=")
    assert [warning.split()[0] for warning in options.warnings()] == ["--profiling", "--estimator"]


def test_a_provider_gets_its_own_flags_even_where_the_table_has_the_name():
    options = parse("--cloud-provider=racks --regional --nodes=0:3:a")
    assert options.provider_config.flags == {"racks-hall": "east", "regional": True}
    assert options.provider_config.nodes == ("0:3:a",)
    assert not list(options.warnings())
    with pytest.raises(InputError, match="Installed: racks"):
        _ = parse().provider


def test_a_flag_beats_the_environment_which_beats_the_config(tmp_path):
    config = tmp_path / "config.yaml"
    config.write_text(HEADER + "flags: {max-nodes-total: 1, min-replica-count: 1, ok-total-unready-count: 1}")
    environment = {"TRIMTAB_MAX_NODES_TOTAL": "2", "TRIMTAB_MIN_REPLICA_COUNT": "2", "TRIMTAB_STEER": ""}
    settings = parse("--max-nodes-total=3", TRIMTAB_CONFIG=str(config), **environment).settings
    assert settings == Settings(max_nodes_total=3, min_replica_count=2, ok_total_unready_count=1)


@pytest.mark.parametrize("variable", ["VM_MEMORY_OVERHEAD", "VM_MEMORY_OVERHEAD_PERCENT", "TRIMTAB_VM_MEMORY_OVERHEAD"])
def test_the_memory_overhead_variables(variable):
    assert parse(**{variable: "0.05"}).settings.vm_memory_overhead == 0.05
    with pytest.raises(InputError, match=rf"^{variable}: .*0\.075"):
        parse(**{variable: "7.5"})


def test_a_misspelt_variable_is_warned_about():
    service_links = dict.fromkeys(["TRIMTAB_PORT", "TRIMTAB_SERVICE_HOST", "TRIMTAB_PORT_8085_TCP_ADDR"], "x")
    options = parse(TRIMTAB_DRYRUN="true", TRIMTAB_STEER="true", **service_links)
    assert list(options.warnings()) == ["TRIMTAB_DRYRUN sets no flag. Did you mean TRIMTAB_DRY_RUN?"]


def test_a_variant_changes_only_what_it_names():
    base = parse("--max-nodes-total=9")
    varied = base.variant("--steer=false --consolidate").settings
    assert (varied.max_nodes_total, varied.steer, base.settings.steer) == (9, False, True)
    assert [p.consolidation for p in varied.policies] == [Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED]
    for mistake in ("--dry-run", "steer", "--steer='"):
        with pytest.raises(InputError, match=f"^in .{re.escape(mistake)}"):
            base.variant(mistake)


def expand(word):
    parts = re.split(r"\{(.*?)\}", word)
    return ["".join(p) for p in product(*(part.split(",") if i % 2 else [part] for i, part in enumerate(parts)))]


def test_every_flag_of_cluster_autoscaler_is_known(shared):
    spec = (shared / "spec" / "cluster-autoscaler.md").read_text()
    rows = re.findall(r"^\|([a-z][^|]*)\|", spec[spec.index("|Flag|") : spec.index("The rest;")], re.MULTILINE)
    lists = re.sub(r"\*\*.*?\*\*|\(.*?\)", "", spec[spec.index("**Accept and warn") : spec.index("Older only")])
    names = re.findall(r"[a-z-]+", " ".join(rows)) + [name for word in lists.split() for name in expand(word)]
    flag_set = parse().flag_set
    assert len(names) > 150
    # That one is its provider's own.
    assert [name for name in names if not flag_set.get(name)] == ["clusterapi-cloud-config-authoritative"]
