"""The Compose files' own commands, run without Docker: in folders for the volumes, and on loopback."""

import base64
import os
import re
import subprocess
import urllib.error
import urllib.request

import fedagg
import pytest
import yaml

from tests.harness import BINARY, ROOT, f32, run_cli, save_model

from . import hops

FILES = sorted((ROOT / "deploy").glob("compose*.yaml"))


def services_of(file, folder):
    """With each variable's default, and with the containers' paths moved into `folder`."""
    text = re.sub(r"\$\{\w+:[-?]([^}]*)\}", r"\1", file.read_text()).replace("$$", "$")
    for path in "/etc/fedagg", "/model":
        text = text.replace(path, str(folder))
    return yaml.safe_load(text)["services"]


def set_up(service, volume):
    variables = {name: str(value) for name, value in service.get("environment", {}).items()}
    variables["PATH"] = f"{BINARY.parent}:{os.environ['PATH']}"
    command = [*service["entrypoint"], *service["command"]]
    subprocess.run(command, cwd=volume, env=os.environ | variables, check=True, timeout=60)


@pytest.mark.parametrize("file", FILES, ids=lambda file: file.name)
def test_only_an_enrolled_site_gets_in(file, tmp_path):
    services, volume = services_of(file, tmp_path), tmp_path / "volume"
    volume.mkdir()
    save_model(tmp_path / "init.safetensors", {"w": f32(1)})
    set_up(services["setup"], volume)
    assert run_cli("enroll", "a", cwd=volume).returncode == 0
    set_up(services["setup"], volume)  # as at each later `up`

    [address] = hops.free_addresses(1)
    command = [*services["fedagg"]["command"], f"--listen={address}", "--http=off"]
    with hops.running(address, BINARY, *command, cwd=volume):
        with fedagg.Client(address, credentials=volume / "a.credentials") as site:
            assert site.status().clients_per_round == 10
        with (
            fedagg.Client(address, "b", ca_file=volume / "ca.pem") as stranger,
            pytest.raises(fedagg.Refused),
        ):
            stranger.status()


def test_a_run_that_was_begun_without_credentials_goes_on(tmp_path):
    services, volume = services_of(ROOT / "deploy/compose.yaml", tmp_path), tmp_path / "volume"
    volume.mkdir()
    save_model(tmp_path / "init.safetensors", {"w": f32(1)})
    with (
        fedagg.Server(tmp_path / "init.safetensors", state_dir=volume / "run") as server,
        fedagg.Client(server.address, "a") as site,
    ):
        site.push({"w": f32(5)}, weight=1)
        site.pull(1)

    set_up(services["setup"], volume)
    [address] = hops.free_addresses(1)
    command = [*services["fedagg"]["command"], f"--listen={address}", "--http=off"]
    with (
        hops.running(address, BINARY, *command, cwd=volume),
        fedagg.Client(address, credentials=volume / "admin.credentials") as admin,
    ):
        assert admin.pull()["w"] == 5


def test_prometheus_asks_for_the_metrics_token(tmp_path):
    services, volume = services_of(ROOT / "deploy/compose.federation.yaml", tmp_path), tmp_path / "volume"
    volume.mkdir()
    set_up(services["setup"], volume)
    (tmp_path / "idle.yml").write_text("{}")
    [address] = hops.free_addresses(1)
    flags = [flag for flag in services["prometheus"]["command"] if flag.startswith("--web.")]
    flags += [f"--web.listen-address={address}", "--config.file=idle.yml", "--storage.tsdb.path=data"]

    def status_with(password):
        login = base64.b64encode(f"admin:{password}".encode()).decode()
        request = urllib.request.Request(
            f"http://{address}/metrics", headers={"Authorization": f"Basic {login}"}
        )
        try:
            with urllib.request.build_opener(urllib.request.ProxyHandler({})).open(
                request, timeout=60
            ) as answer:
                return answer.status
        except urllib.error.HTTPError as refusal:
            return refusal.code

    with hops.running(address, "prometheus", *flags, cwd=tmp_path):
        assert status_with("") == 401
        assert status_with((volume / "metrics.token").read_text().strip()) == 200
