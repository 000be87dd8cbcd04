import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
import yaml

from trimtab import __version__
from trimtab.cli.commands.registry import COMMANDS
from trimtab.cli.main import main

TRIMTAB = Path(sys.executable).with_name("trimtab")
CHART_ARGUMENTS = [
    "--cloud-provider=aws",
    "--namespace=autoscaling",
    "--node-group-auto-discovery=asg:tag=k8s.io/cluster-autoscaler/enabled,k8s.io/cluster-autoscaler/prod",
    "--logtostderr=true",
    "--stderrthreshold=info",
    "--v=4",
]


def run(*command, **options):
    return subprocess.run(command, capture_output=True, text=True, **options)


@pytest.mark.parametrize(
    "program", [[TRIMTAB], [TRIMTAB.with_name("cluster-autoscaler")], [sys.executable, "-m", "trimtab"]]
)
def test_every_entry_point_answers(program):
    assert run(*program, "--version").stdout == f"trimtab {__version__}\n"


def test_the_overview_loads_no_library_and_no_command():
    script = "import sys; from trimtab.cli.main import main; main(['--help']); print(*sys.modules, file=sys.stderr)"
    done = run(sys.executable, "-c", script)
    assert all(f"\n  {name} " in done.stdout for name in COMMANDS)
    heavy = {"structlog", "rich", "numpy", "kubernetes", "yaml", "pluggy", *(f"trimtab.cli.{n}" for n in COMMANDS)}
    assert heavy.isdisjoint(done.stderr.split())


@pytest.mark.parametrize("name", COMMANDS)
def test_every_command_has_help_that_lists_its_own_flags(name, capsys):
    assert main([name, "--help"]) == 0
    text = capsys.readouterr().out
    assert f"Usage: trimtab {name} " in text
    assert all(f"--{flag.name}" in text for flag in COMMANDS[name].own_flags)


BAD_INPUT = {
    "plna": "Did you mean plan?",
    "--v=4 run": "a command must come before --v",
    "run --check": "--cloud-provider is needed",
    "run --check --cloud-provider=awz": "Did you mean aws?",
    "run --check --cloud-provider=clusterapi --expander=cheepest": "Did you mean cheapest?",
    "run --check --config=/no/such/file": "/no/such/file: cannot be read",
    "plan --\x1b[2J": "unknown flag --\\x1b[2J",
    "completion": "name one shell",
}


@pytest.mark.parametrize(("line", "message"), BAD_INPUT.items())
def test_bad_input_is_one_line_and_status_2(line, message, capsys):
    assert main(line.split()) == 2
    out, err = capsys.readouterr()
    assert (out, err.count("\n")) == ("", 1)
    assert message in err


def test_a_closed_pipe_is_silent():
    reader, writer = os.pipe()
    os.close(reader)
    done = subprocess.run([TRIMTAB, "--help"], stdout=writer, stderr=subprocess.PIPE)
    os.close(writer)
    assert (done.returncode, done.stderr) == (141, b"")


def test_ctrl_c_is_silent(tmp_path):
    os.mkfifo(pipe := tmp_path / "config.yaml")
    # A shell starts background jobs with Ctrl-C ignored, and their children inherit that.
    process = subprocess.Popen(
        [TRIMTAB, "plan", f"--config={pipe}"],
        stderr=subprocess.PIPE,
        preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL),
    )
    with pipe.open("w"):
        process.send_signal(signal.SIGINT)
        assert (process.communicate()[1], process.returncode) == (b"", 130)


def test_the_arguments_of_cluster_autoscalers_chart_pass_the_check(capsys):
    assert main(["run", "--check", *CHART_ARGUMENTS], drop_in=True) == 0
    assert "warning" not in capsys.readouterr().err


def test_the_arguments_of_cluster_autoscalers_example_pass_the_check(shared):
    manifest = yaml.safe_load_all((shared / "data/manifests/cluster-autoscaler-autodiscover.yaml").read_text())
    (deployment,) = (each for each in manifest if each["kind"] == "Deployment")
    done = run(*deployment["spec"]["template"]["spec"]["containers"][0]["command"], "--check", cwd=TRIMTAB.parent)
    assert done.returncode == 0, done.stderr


COMPLETIONS = {
    "pl": "plan plugins",
    "run --dry": "--dry-run",
    "run --clusterapi-cloud-c": "--clusterapi-cloud-config-authoritative",
    "plan -o j": "json",
    "plan --output = h": "html",
    "plan -f du": "",
}


def test_bash_completes_commands_flags_and_choices(capsys):
    assert main(["completion", "bash"]) == 0
    tries = (
        f'COMP_WORDS=(trimtab {line}); COMP_CWORD={len(line.split())}; _trimtab; echo "${{COMPREPLY[*]}}"'
        for line in COMPLETIONS
    )
    done = run("bash", input="\n".join([capsys.readouterr().out, *tries]))
    assert (done.stdout.splitlines(), done.stderr) == (list(COMPLETIONS.values()), "")
