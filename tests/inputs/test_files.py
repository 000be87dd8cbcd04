"""Files as people have them read the same as clean ones, and the rest are refused with the cause."""

import gzip
import io
import json
import re
import sys

import pytest
import yaml

from trimtab.inputs.files import sources
from trimtab.inputs.files.objects import read_objects
from trimtab.model.errors import InputError

NODE = {"apiVersion": "v1", "kind": "Node", "metadata": {"name": "a", "annotations": {"by": "Zoë"}}}
POD = {"apiVersion": "v1", "kind": "Pod", "metadata": {"name": "b", "namespace": "shop"}}
LIST = {"apiVersion": "v1", "items": [NODE, POD], "kind": "List"}
AS_JSON = json.dumps(LIST, indent=4, ensure_ascii=False)
AS_YAML = yaml.safe_dump_all([NODE, POD], allow_unicode=True)
DRY_RUN = "NAME: shop\nSTATUS: pending-install\nHOOKS:\nMANIFEST:\n---\n%s\nNOTES:\n1. Run: this: now\n---\nEnjoy\n"
LOGS = (
    b"==== START logs for container c of pod shop/b ====\n"
    b'---\n{"kind": "Pod"} \xff==== END logs for container c of pod shop/b ====\n'
)


def typed_list(obj):
    return {"kind": f"{obj['kind']}List", "apiVersion": "v1", "items": [{"metadata": obj["metadata"]}]}


def read(tmp_path, content):
    path = tmp_path / "dump"
    path.write_bytes(content.encode() if isinstance(content, str) else content)
    return [obj.json() for obj in read_objects([path])]


SAME = {
    "a JSON List": AS_JSON,
    "a YAML List": yaml.safe_dump(LIST),
    "YAML documents": AS_YAML,
    "helm template": "---\n# Source: a.yaml\n---\n" + AS_YAML + "---\n{}\n---\n",
    "helm template, from a registry": "Pulled: registry.example/shop:1.0\nDigest: sha256:abc\n---\n" + AS_YAML,
    "helm install --dry-run": DRY_RUN % AS_YAML,
    "helm upgrade --dry-run, twice, from PowerShell": "".join(
        'Release "shop" has been upgraded. Happy Helming!\n' + DRY_RUN % yaml.safe_dump(obj) for obj in (NODE, POD)
    )
    .replace("\n", "\r\n")
    .encode("utf-16"),
    "flow YAML": yaml.safe_dump(LIST, default_flow_style=True),
    "JSON between dashes": f"{json.dumps(NODE)}\n---\n{json.dumps(POD)}",
    "jq .items": json.dumps([NODE, POD]),
    "jq .items[]": json.dumps(NODE, indent=2) + "\n" + json.dumps(POD, indent=2),
    "jq -s": json.dumps([LIST]),
    "typed lists": json.dumps(typed_list(NODE)) + json.dumps(typed_list(POD)),
    "cluster-info dump": b"\n".join([json.dumps(typed_list(NODE)).encode(), LOGS, json.dumps(POD).encode(), LOGS]),
    "a list with null items": AS_JSON + '{"kind": "List", "items": null}',
    "gzip": gzip.compress(AS_JSON.encode()),
    "PowerShell JSON": AS_JSON.replace("\n", "\r\n").encode("utf-16"),
    "PowerShell YAML, packed": gzip.compress(AS_YAML.replace("\n", "\r\n").encode("utf-16")),
    "Notepad": AS_JSON.encode("utf-8-sig"),
}


@pytest.mark.parametrize("content", SAME.values(), ids=SAME)
def test_every_form_gives_the_same_objects(tmp_path, content):
    assert read(tmp_path, content) == [NODE, POD]


def test_standard_input_may_be_packed(monkeypatch):
    monkeypatch.setattr(sys, "stdin", io.TextIOWrapper(io.BytesIO(gzip.compress(AS_JSON.encode()))))
    assert [obj.where for obj in read_objects(["-"])] == ["standard input: Node a", "standard input: Pod shop/b"]


def test_a_folder_gives_its_objects_and_skips_what_else_it_holds(tmp_path):
    for name, content in {
        "nodes.JSON": json.dumps(NODE),
        "shop/pods.yml": yaml.safe_dump(POD),
        "shop/b/logs.txt": "{",
        "values.yaml": "replicas: 3",
        "..data/nodes.json": json.dumps(NODE),
        "._nodes.json": "\0",
    }.items():
        (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / name).write_text(content)
    assert [obj.json() for obj in read_objects([tmp_path])] == [NODE, POD]


def test_an_empty_typed_list_shows_that_its_kind_was_dumped(tmp_path):
    (tmp_path / "none.json").write_text('{"kind": "PodList", "items": []}')
    listed = set()
    assert list(read_objects([tmp_path], listed)) == []
    assert listed == {"Pod"}


SCALARS = {
    "2024-05-01T10:00:00Z": "2024-05-01T10:00:00Z",
    "2024-05-01": "2024-05-01",
    "12:30": "12:30",
    "=": "=",
    "1": 1,
    "0.5": 0.5,
    "3.0": 3,
    "1e-3": 0.001,
    "58e46": "58e46",
    "0644": 420,
    "1_000": 1000,
    "'1'": "1",
    "!!str 1": "1",
    "Yes": True,
    "off": False,
    "~": None,
    "{8080: on}": {"8080": True},
    "[&a {x: 1, z: 1}, {<<: *a, z: 2}]": [{"x": 1, "z": 1}, {"x": 1, "z": 2}],
    "{x: 1, x: 1}": {"x": 1},
}


@pytest.mark.parametrize(("text", "value"), SCALARS.items(), ids=SCALARS)
def test_yaml_values_mean_what_they_do_to_kubernetes(tmp_path, text, value):
    [obj] = read(tmp_path, f"kind: Thing\nvalue: {text}\n")
    assert (obj["value"], type(obj["value"])) == (value, type(value))


def doubling_aliases(levels):
    return "kind: Pod\na0: &a0 [x]\n" + "".join(f"a{n + 1}: &a{n + 1} [*a{n}, *a{n}]\n" for n in range(levels))


REFUSED = {
    "cut short": (AS_JSON[:-20], "stops short of its end"),
    "a trailing comma": ('{\n"kind": "Pod",\n}', "line 3: is not valid JSON: trailing comma"),
    "a table": ("NAME   STATUS\na      Ready\n", "Give kubectl `-o json`"),
    "no kind": ("items:\n- metadata: {name: a}\n", "document 1, item 1 has no `kind`"),
    "a numeric name": ("kind: Pod\nmetadata: {name: 7}", "$.metadata.name"),
    "tabs": ("kind: Pod\nmetadata:\n\tname: a", "line 3: is not valid YAML"),
    "a fence": ("```yaml\nkind: Pod\n```", "Remove the Markdown fence"),
    "a comment in JSON": ("// dumped today\n" + AS_JSON, "JSON has no comments"),
    "a template": ("kind: Pod\nmetadata:\n  name: {{ .Name }}", "render it first"),
    "documents run together": (AS_YAML.replace("---\n", ""), "Put a line of --- between documents"),
    "a repeated key": ("kind: Pod\nspec:\n  a: 1\n  a: 2", "line 4: the key 'a' is given twice"),
    "an unquoted glob": ("kind: Config\ngroups: [*a]", "put it in quotes"),
    "an alias of itself": ("kind: Pod\na: &a [*a]", "names no complete anchor"),
    "a code page": (AS_YAML.encode("cp1252"), "line 5: is not UTF-8"),
    "damaged gzip": (gzip.compress(AS_JSON.encode())[:-20], "damaged or cut short"),
    "deep JSON": ('{"kind": "Pod", "a": ' + "[" * 200_000, "nested deeper"),
    "deep YAML": ("a: " + "[" * 200_000, "limit of 100 levels"),
    "deep by alias": ("a: &a " + "[" * 60 + "]" * 60 + "\nb: " + "[" * 60 + "*a", "limit of 100 levels"),
    "lists within lists": ("[" * 9 + json.dumps(POD) + "]" * 9, "lists within lists"),
    "too many objects": ('{"items": [' + "{}," * 2_000_000 + "{}]}", "limit of 2,000,000 objects"),
    "runaway aliases": (doubling_aliases(40), "aliases repeat over 64 MiB"),
    "runaway gzip": (gzip.compress(b" " * 2**22) * 1000, "over 500 times its size"),
}


@pytest.mark.parametrize(("content", "cause"), REFUSED.values(), ids=REFUSED)
def test_a_refusal_names_the_file_and_the_cause(tmp_path, content, cause):
    with pytest.raises(InputError, match=f"^{re.escape(str(tmp_path))}/dump: .*{re.escape(cause)}"):
        read(tmp_path, content)


@pytest.mark.parametrize("pack", [bytes, gzip.compress])
def test_size_is_limited_after_unpacking_too(tmp_path, monkeypatch, pack):
    monkeypatch.setattr(sources, "MAX_BYTES", 2000)
    assert read(tmp_path, pack(AS_JSON.encode().ljust(2000))) == [NODE, POD]
    with pytest.raises(InputError, match="larger than the limit"):
        read(tmp_path, pack(AS_JSON.encode().ljust(2001)))


def test_a_missing_file_and_an_empty_folder_are_named(tmp_path):
    with pytest.raises(InputError, match=r"gone\.json: cannot be read: No such file"):
        list(read_objects([tmp_path / "gone.json"]))
    with pytest.raises(InputError, match=r"holds no \.json"):
        list(read_objects([tmp_path]))
