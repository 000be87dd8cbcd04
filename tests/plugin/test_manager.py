import subprocess
import sys
from types import SimpleNamespace

import pytest
from structlog.testing import capture_logs

from tests.support.builders import listed
from trimtab.cli.main import main
from trimtab.model.errors import InputError, TrimtabError
from trimtab.plugin import Catalog, Expander, GroupOptions, InstanceType, ProviderFactory, expanders, hookimpl
from trimtab.plugin.manager import Plugins


def plugin(name, **hooks):
    return SimpleNamespace(__name__=name, **{hook: hookimpl(function) for hook, function in hooks.items()})


def cloud(name, provider=None, **hooks):
    return plugin(name, trimtab_providers=lambda: [ProviderFactory(name=provider or name, connect=print)], **hooks)


def catalog(name, load, derive=None):
    return plugin(name, trimtab_instance_catalog=lambda: Catalog(name=name, source="", load=load, derive=derive))


def fail(*_):
    raise RuntimeError("no luck")


@pytest.fixture
def install(tmp_path, monkeypatch):
    def install(source):
        (tmp_path / f"{tmp_path.name}.py").write_text(source)
        metadata = tmp_path / "acme-1.2.dist-info"
        metadata.mkdir()
        (metadata / "METADATA").write_text("Name: acme\nVersion: 1.2\n")
        (metadata / "entry_points.txt").write_text(f"[trimtab]\nacme = {tmp_path.name}\n")
        monkeypatch.syspath_prepend(tmp_path)

    return install


def test_an_installed_plugin_is_listed_beside_the_built_in_ones(install, capsys):
    install(
        "from trimtab.plugin import *\n"
        "@hookimpl\ndef trimtab_providers(): return [ProviderFactory(name='acme-cloud', connect=print)]"
    )
    assert main(["plugins"]) == 0
    output = capsys.readouterr().out
    assert "acme (acme 1.2)\n  providers  acme-cloud\n  hooks      trimtab_providers\n" in output
    assert "least-waste" in output


def test_a_plugin_that_fails_to_import_is_named(install, capsys):
    install("import its_missing_sdk")
    assert main(["plugins"]) == 1
    error = capsys.readouterr().err
    assert "plugin 'acme' (from acme 1.2) failed to import" in error
    assert "No module named 'its_missing_sdk'. Repair or uninstall acme." in error


REFUSED = {
    "a misspelt hook": (
        [plugin("p", trimtab_provider=lambda: None)],
        "plugin 'p': there is no hook named trimtab_provider. Did you mean trimtab_providers",
    ),
    "a forgotten decorator": (
        [SimpleNamespace(__name__="p", trimtab_providers=lambda: None)],
        "trimtab_providers would never run. Decorate it with @hookimpl",
    ),
    "an unknown argument": ([plugin("p", trimtab_group_options=lambda grp: None)], "plugin 'p': .*grp"),
    "two providers of one name": (
        [cloud("p", "acme"), cloud("q", "acme")],
        "plugin 'p' and plugin 'q' both supply the provider 'acme'",
    ),
    "two expanders of one name": (
        [plugin("q", trimtab_expanders=lambda: [Expander(name="random", choose=print)])],
        "plugin 'q' both supply the expander 'random'",
    ),
    "a hook that raises": ([plugin("p", trimtab_providers=fail)], "trimtab_providers of plugin 'p' failed: Runtime"),
    "the wrong type": ([plugin("p", trimtab_providers=lambda: ["acme"])], "returned str in place of ProviderFactory"),
}


@pytest.mark.parametrize(("plugins", "message"), REFUSED.values(), ids=REFUSED)
def test_start_up_stops_for(plugins, message):
    with pytest.raises(TrimtabError, match=message):
        Plugins([expanders, *plugins]).expanders(["cheapest"])


def test_a_hook_from_a_later_release_may_be_optional():
    newer = SimpleNamespace(trimtab_from_the_future=hookimpl(optionalhook=True)(lambda: None))
    assert Plugins([newer]).providers() == ()


@pytest.mark.parametrize(
    ("typed", "hint"), [("AWS", "Did you mean aws?"), ("awss", "Did you mean aws?"), ("zzz", "Choose from: aws, gce.")]
)
def test_an_unknown_provider_gets_a_suggestion(typed, hint):
    with pytest.raises(InputError) as error:
        Plugins([cloud("gce"), cloud("aws")]).provider(typed)
    assert str(error.value) == f"--cloud-provider: no installed plugin supplies {typed!r}. {hint}"


@pytest.mark.parametrize(
    ("names", "message"),
    [
        (["least-wast"], "Did you mean least-waste"),
        (["priority", "most-pods", "priority"], "'priority' is listed twice"),
        (["random", "most-pods"], "Put 'random' last"),
    ],
)
def test_a_bad_chain_of_expanders_is_refused(names, message):
    with pytest.raises(InputError, match=message):
        Plugins([expanders]).expanders(names)


def test_expanders_come_in_the_order_asked_for():
    names = ["priority", "cheapest", "random"]
    assert [expander.name for expander in Plugins([expanders]).expanders(names)] == names


def test_hooks_speak_only_for_their_own_provider():
    def opinionated(name, seconds):
        return cloud(
            name,
            trimtab_balancing_ignored_labels=lambda provider: [f"{provider}/{seconds}"],
            trimtab_annotation_keys=lambda: {"size": f"{name}/size"},
            trimtab_group_options=lambda group: GroupOptions(unneeded_time=seconds),
        )

    plugins = Plugins([opinionated("p", 1), opinionated("q", 2), cloud("silent")])
    assert plugins.ignored_labels("p") == {"p/1"}
    assert plugins.annotation_keys("p") == {"size": "p/size"}
    times = [plugins.group_options(listed(provider=name)).unneeded_time for name in ("p", "q", "silent", "absent")]
    assert times == [1, 2, None, None]


def test_a_catalog_is_loaded_once_and_only_when_needed():
    loads = []
    small = InstanceType(name="small", resources={})
    plugins = Plugins([catalog("c", lambda: loads.append(1) or {"small": small}, {"custom": small}.get)])
    assert plugins.catalogs()
    assert not loads
    assert [plugins.instance_type(name) is not None for name in ("small", "custom", "other")] == [True, True, False]
    assert loads == [1]


def test_a_broken_catalog_spoils_only_types_that_no_other_has():
    plugins = Plugins([catalog("a", fail), catalog("b", lambda: {"small": InstanceType(name="small", resources={})})])
    assert plugins.instance_type("small")[1].name == "b"
    with pytest.raises(TrimtabError, match="loading the catalog 'a' failed: RuntimeError: no luck"):
        plugins.instance_type("large")


def test_a_node_goes_to_the_group_that_has_metadata_and_a_broken_plugin_loses_only_its_own():
    inferred = [listed("a-by-label", nodes=["n1", "n2"]), listed("b-by-label", nodes=["n3"])]
    declared = [listed("declared", nodes=["n1", "n3"], metadata={"k": "v"}), listed("empty")]
    plugins = Plugins(
        plugin(name, trimtab_groups_from_objects=hook)
        for name, hook in [("p", lambda: inferred), ("broken", fail), ("q", lambda objects: declared)]
    )
    with capture_logs() as logs:
        groups = plugins.groups_from_objects({})
    assert {group.name: (group.target, [i.id for i in group.instances]) for group in groups} == {
        "a-by-label": (1, ["i-n2"]),
        "declared": (2, ["i-n1", "i-n3"]),
        "empty": (0, []),
    }
    assert ["plugin 'broken'" in entry["error"] for entry in logs] == [True]


def test_loading_plugins_imports_neither_numpy_nor_an_sdk():
    program = (
        "import sys; from trimtab.plugin.manager import Plugins; Plugins.load().expanders(['cheapest']); "
        "print(sorted({'numpy', 'boto3', 'google.cloud.compute_v1', 'kubernetes'} & set(sys.modules)))"
    )
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "[]\n"
