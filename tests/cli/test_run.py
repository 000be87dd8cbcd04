"""What `trimtab run` settles before it touches a cluster. The rest is in tests/production."""

import pytest

from trimtab.cli.main import main

MISTAKES = {
    "no provider": ([], "--cloud-provider is needed"),
    "an unknown expander": (["--cloud-provider=clusterapi", "--expander=cheepest"], "cheapest"),
    "two leaders at once": (
        ["--cloud-provider=clusterapi", "--leader-elect-renew-deadline=15s"],
        "--leader-elect-lease-duration (15s) must be longer",
    ),
}


@pytest.mark.parametrize(("flags", "message"), MISTAKES.values(), ids=MISTAKES)
def test_the_check_catches(flags, message, capsys):
    assert main(["run", "--check", *flags]) == 2
    assert message in capsys.readouterr().err


def test_only_a_dry_run_falls_back_on_the_kubeconfig_of_kubectl(run_trimtab, tmp_path):
    environment = {"KUBECONFIG": str(tmp_path / "absent")}
    acting = run_trimtab("--cloud-provider=clusterapi", env=environment)
    looking = run_trimtab("--cloud-provider=clusterapi", "--dry-run", env=environment)
    assert acting.wait() == looking.wait() == 2
    assert "Pass --kubeconfig" in acting.log()
    assert "absent: no such kubeconfig" in looking.log()
