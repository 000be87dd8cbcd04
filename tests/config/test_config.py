import math
import re

import pytest

from tests.support.parsing import HEADER, parse
from tests.support.waiting import eventually
from trimtab.config.reloading import ConfigReloader
from trimtab.model.errors import InputError
from trimtab.model.notices import NodeSignal, NoticeKind
from trimtab.model.policy import Budget, Consolidation, NodeCount, Policy, Reason, Repair
from trimtab.model.provisioning import Provisioning
from trimtab.model.settings import Settings


@pytest.fixture
def load(tmp_path):
    def options_with(text, flags="", header=HEADER):
        (tmp_path / "config.yaml").write_text(header + text)
        return parse(f"--config={tmp_path / 'config.yaml'} {flags}")

    return options_with


def budgets(text):
    return f"disruption:\n- budgets: [{text}]"


def test_loose_spellings_mean_the_same(load):
    text = "disruption:\n- {groups: db, expireAfter: never, budgets: [{nodes: 5, reasons: [emptied, DRIFTED]}]}"
    budget = Budget(nodes=NodeCount(5), reasons=frozenset([Reason.EMPTY, Reason.DRIFTED]))
    settings = load(text + "\nflags: {--max_nodes_total: '7'}\ndiscounts:").settings
    assert settings.policies == (Policy(groups=("db",), expire_after=math.inf, budgets=(budget,)),)
    assert settings.max_nodes_total == 7


def test_consolidate_covers_the_groups_that_no_policy_names(load):
    settings = load("disruption:\n- groups: [db]", "--consolidate").settings
    assert settings.policy_for("db").consolidation is None
    assert settings.policy_for("web").consolidation is Consolidation.WHEN_EMPTY_OR_UNDERUTILIZED
    assert not settings.policy_for("web").replaces_drifted


def test_repair_is_on_under_a_policy_and_can_be_set_or_turned_off(load):
    own = "{unreadyAfter: Never, maxUnhealthy: 3, conditions: [{type: Stuck, status: true, after: 0s}]}"
    text = f"disruption: [{{groups: a}}, {{repair: false}}, {{repair: {own}}}]"
    policies = load(text, "--consolidate").settings.policies
    stuck = NodeSignal(kind=NoticeKind.UNHEALTHY, condition="Stuck", status="True", seconds=0)
    expected = Repair(unready_after=math.inf, max_unhealthy=NodeCount(3), conditions=(stuck,))
    assert [policy.repair for policy in policies] == [Repair(), None, expected, None]


def test_provision_covers_the_groups_that_no_entry_names(load):
    text = "provisioning:\n- {groups: db, instanceTypes: 'r6*', maxGroups: '3'}"
    assert load(text).settings.provisioning_for("web") is None
    settings = load(text, "--provision").settings
    assert settings.provisioning_for("db") == Provisioning(groups=("db",), instance_types=("r6*",), max_groups=3)
    assert settings.provisioning_for("web") == Provisioning()


MISTAKES = [
    ("provisioning:\n- instanceType: [m6i.large]", "provisioning[0].instanceType: unknown field. Did you mean inst"),
    ("provisioning:\n- instanceTypes: []", "provisioning[0].instanceTypes: is empty"),
    ("provisioning:\n- maxGroups: -1", "provisioning[0].maxGroups: "),
    ("disruption:\n- repair:", "disruption[0].repair: has no value"),
    ("disruption:\n- repair: {conditions: [{type: Stuck, after: 1m}]}", "repair.conditions[0]: needs status"),
    ("disruption:\n- repair: {conditions: [{type: Ready}]}", "conditions[0].type: Ready has a field of its own"),
    (budgets("{reasons: [Interrupted]}"), "reasons[0]: no budget can delay an interruption"),
    ("disruptions: []", "disruptions: unknown field. Did you mean disruption?"),
    ("budgets: []", "budgets: unknown field. The fields here are apiVersion"),
    ("disruption: {groups: [a]}", "disruption: must be a list, not a mapping"),
    ("disruption: [web]", "disruption[0]: must be a mapping"),
    ("disruption:\n- groups:", "disruption[0].groups: has no value"),
    ("disruption:\n- budgets:", "disruption[0].budgets: must be a list, not nothing"),
    ("flags: {max-nodes-total: }", "flags.max-nodes-total: has no value"),
    ("disruption:\n- groups: []", "disruption[0].groups: is empty"),
    ("disruption:\n- expireAfter: 30d", "disruption[0].expireAfter: '30d' is not a duration"),
    ("disruption:\n- expireAfter: 0", "To turn it off, write Never"),
    ("disruption:\n- terminationGracePeriod: 0s", "terminationGracePeriod: 0s is too short"),
    ("disruption:\n- consolidationPolicy: Balanced", "Use WhenEmpty or WhenEmptyOrUnderutilized"),
    (budgets("{nodes: 1}, {node: 1}"), "budgets[1].node: unknown field. Did you mean nodes?"),
    (budgets("{nodes: 0.1}"), 'Write "5" or "10%"'),
    (budgets("{nodes: 101%}"), "budgets[0].nodes: '101%'"),
    (budgets("{nodes: [1]}"), "must be a single value"),
    (budgets("{nodes: }"), "budgets[0].nodes: has no value"),
    (budgets("{nodes: 0, reasons: [Underutilised]}"), "reasons[0]: 'Underutilised' is not a reason. Did you mean Und"),
    (budgets("{schedule: '@daily'}"), "schedule: needs a duration"),
    (budgets("{duration: 1h}"), "duration: needs a schedule"),
    (budgets("{otherwise: 0}"), "otherwise: needs a schedule"),
    (budgets("{schedule: '@daily', duration: 90s}"), "not a whole number of minutes"),
    (budgets("{schedule: '0 0 30 2 *', duration: 1h}"), "never fires"),
    (budgets("{schedule: '0 0 0 * * *', duration: 1h}"), "must have five fields"),
    (budgets("{schedule: '0 24 * * *', duration: 1h}"), "'24' is no hour. Use 0 to 23"),
    (budgets("{schedule: '0 0 * * fri-mon', duration: 1h}"), "Split it: 5-6,0-1"),
    (budgets("{schedule: '*/0 * * * *', duration: 1h}"), "the minute '*/0' is not valid"),
    (budgets("{schedule: 'TZ=UTC 0 0 * * *', duration: 1h}"), "Move it to the field timeZone"),
    (budgets("{schedule: '@daily', duration: 1h, timeZone: europe/berlin}"), "Did you mean Europe/Berlin?"),
    (budgets("{schedule: '@daily', duration: 1h, timeZone: Europe}"), "is not a time zone"),
    (budgets("{schedule: '@daily', duration: 1h, timeZone: ../x}"), "is not a time zone"),
    ("discounts: [{groups: [a]}]", "discounts[0]: needs the share"),
    ("discounts: [{share: 28}]", "For 28%, write 0.28"),
    ("flags: {stear: false}", "flags.stear: is not a flag that a config file can set. Did you mean steer?"),
    ("flags: {scan-interval: 10}", "flags.scan-interval: '10' is not a duration"),
    ("flags: {ignore-taint: a, startup-taint: b}", "sets startup-taint a second time"),
    (f"---\n{HEADER}", "holds 2 Config documents"),
]


@pytest.mark.parametrize(("text", "message"), MISTAKES)
def test_a_mistake_is_refused_with_its_place_and_fix(load, text, message):
    with pytest.raises(InputError, match=rf"config\.yaml: .*{re.escape(message)}"):
        load(text)


WRONG_FILES = {
    "": "holds no Config",
    "apiVersion: trimtab.dev/v2\nkind: Config": "Use trimtab.dev/v1alpha1",
    "apiVersion: v1\nkind: ConfigMap": "has the kind 'ConfigMap'",
    "apiVersion: v1\nkind: Config\nclusters: []\ncontexts: []": "Give it to --kubeconfig",
}


@pytest.mark.parametrize(("text", "message"), WRONG_FILES.items())
def test_the_wrong_file_is_named_for_what_it_is(load, text, message):
    with pytest.raises(InputError, match=message):
        load(text, header="")


WARNINGS = {
    budgets("{nodes: 1}, {nodes: 0, reasons: []}"): r"budgets\[1\].reasons is empty",
    "disruption:\n- groups: ['*']\n- groups: [db]": r"disruption\[1\] never applies",
    "disruption:\n- consolidateAfter: 1m": "no effect without a consolidationPolicy",
    "---\n{apiVersion: trimtab.dev/v1alpha1, kind: ScalingPolicy}": "ScalingPolicy is ignored",
}


@pytest.mark.parametrize(("text", "pattern"), WARNINGS.items())
def test_what_is_valid_but_surprising_gets_one_warning(load, text, pattern):
    (warning,) = load(text).warnings()
    assert re.search(pattern, warning)


def test_pitfall_14_a_window_with_no_limit_outside_it_is_warned_about(load):
    window = "nodes: 20%, schedule: '0 2 * * *', duration: 4h"
    (warning,) = load(budgets(f"{{{window}, reasons: [Underutilized]}}")).warnings()
    assert re.search(r"budgets leave Underutilized removals unlimited at times.*otherwise", warning)
    assert list(load(budgets(f"{{{window}, otherwise: 0}}")).warnings()) == []


class Mount:
    """A ConfigMap's folder, which the kubelet updates by swapping a link."""

    def __init__(self, folder):
        self.folder, self.file, self.versions = folder, folder / "config.yaml", 0
        self.file.symlink_to("..data/config.yaml")

    def update(self, text):
        self.versions += 1
        version = self.folder / f"..{self.versions}"
        version.mkdir()
        (version / "config.yaml").write_text(HEADER + text)
        (self.folder / "..new").symlink_to(version.name)
        (self.folder / "..new").replace(self.folder / "..data")


@pytest.fixture
def mount(tmp_path):
    mounted = Mount(tmp_path)
    mounted.update(budgets("{nodes: 1}"))
    return mounted


def settle(reloader):
    reloader.poll()
    reloader.poll()
    return reloader.settings()


def test_a_swapped_link_is_followed_in_the_background(mount):
    with ConfigReloader(parse(f"--config={mount.file}")) as reloader:
        mount.update(budgets("{nodes: 2}"))
        assert eventually(lambda: reloader.settings().policies[0].budgets[0].nodes == NodeCount(2))


def test_a_bad_edit_keeps_the_last_good_config(mount):
    reloader = ConfigReloader(parse(f"--config={mount.file}"))
    good = reloader.settings()
    assert settle(reloader) is good
    mount.update(budgets("{nodes: many}"))
    assert (settle(reloader), reloader.is_current()) == (good, False)
    mount.update("flags: {expander: cheepest}")
    assert (settle(reloader), reloader.is_current()) == (good, False)
    mount.file.resolve().unlink()
    assert (settle(reloader), reloader.is_current()) == (good, False)
    mount.update(budgets("{nodes: 1}"))
    assert settle(reloader) is good
    assert reloader.is_current()


def test_a_file_that_is_still_being_written_is_not_read(mount):
    reloader = ConfigReloader(parse(f"--config={mount.file}"))
    good = settle(reloader)
    mount.file.write_text(HEADER)
    reloader.poll()
    assert reloader.settings() is good


def test_a_reload_changes_neither_given_flags_nor_those_read_once(mount):
    reloader = ConfigReloader(parse(f"--config={mount.file} --max-nodes-total=5"))
    mount.update("flags: {max-nodes-total: 9, namespace: other, cluster-name: other, min-replica-count: 2}")
    assert settle(reloader) == Settings(max_nodes_total=5, min_replica_count=2)
