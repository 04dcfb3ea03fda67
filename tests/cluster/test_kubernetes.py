"""deploy/kubernetes, as its guide uses it. There is no Kubernetes here, so Pod plays the kubelet."""

import base64
import contextlib
import functools
import http.client
import itertools
import os
import re
import shutil
import ssl
import subprocess
from pathlib import Path

import fedagg
import kubernetes_validate
import pytest
import yaml

from tests.harness import BINARY, BUILD, ROOT, Daemon, eventually, f32, run_cli
from tests.harness.etcd import Etcd, make_tls
from tests.operate.hops import free_addresses

pytestmark = pytest.mark.skipif(not shutil.which("kustomize"), reason="needs kustomize")


class Deployment:
    """The operator's folder, and what it renders."""

    def __init__(self, home, etcd_tls):
        (home / "deploy").symlink_to(ROOT / "deploy")
        for name, path in zip(("ca.pem", "client.pem", "client.key"), etcd_tls, strict=True):
            shutil.copy(path, home / name)
        commands = re.search(r"```sh\n(.*?)```", (ROOT / "docs/guides/kubernetes.md").read_text(), re.DOTALL)[
            1
        ]
        environment = os.environ | {"PATH": f"{BUILD}:{os.environ['PATH']}", "ETCD_FILES": str(home)}
        subprocess.run(["bash", "-ec", commands], cwd=home, env=environment, check=True)
        self.folder = home / "fl"
        self.render()

    def render(self):
        self.objects = list(yaml.safe_load_all(subprocess.check_output([self.folder / "render"])))

    def find(self, kind, name):
        [found] = [each for each in self.objects if (each["kind"], each["metadata"]["name"]) == (kind, name)]
        return found

    def files_of(self, volume):
        """Maps each name to its bytes and its mode."""
        if source := volume.get("secret"):
            data = self.find("Secret", source["secretName"])["data"]
            return {name: (base64.b64decode(text), source["defaultMode"]) for name, text in data.items()}
        data = self.find("ConfigMap", volume["configMap"]["name"])["data"]
        return {name: (text.encode(), 0o644) for name, text in data.items()}


class Pod(Daemon):
    """The container's command, with its volumes below `folder`. Options override its arguments."""

    def __init__(self, folder, deployment, **options):
        super().__init__(folder, None, rounds=None, clients_per_round=None)
        self.options |= {"state_dir": None} | options
        self.deployment = deployment
        self.set = deployment.find("StatefulSet", "fedagg")
        self.spec = self.set["spec"]["template"]["spec"]
        [self.container] = self.spec["containers"]
        self._updates = itertools.count()
        self.mount()

    def mount(self):
        """Each file is a link through ..data, which a refresh points at a new folder."""
        volumes = {volume["name"]: volume for volume in self.spec["volumes"]}
        claims = [claim["metadata"]["name"] for claim in self.set["spec"]["volumeClaimTemplates"]]
        for mount in self.container["volumeMounts"]:
            place = Path(f"{self.folder}{mount['mountPath']}")
            (place / "lost+found" if mount["name"] in claims else place).mkdir(parents=True, exist_ok=True)
            if mount["name"] not in claims:
                self._project(place, self.deployment.files_of(volumes[mount["name"]]))

    def _project(self, place, files):
        fresh = place / f"..{next(self._updates)}"
        fresh.mkdir()
        for name, (content, mode) in files.items():
            (fresh / name).write_bytes(content)
            (fresh / name).chmod(mode)
        (place / "..data_tmp").symlink_to(fresh.name)
        (place / "..data_tmp").rename(place / "..data")
        for name in {path.name for path in place.glob("[!.]*")} ^ files.keys():
            (place / name).symlink_to(f"..data/{name}") if name in files else (place / name).unlink()

    def expand(self, words):
        fields = {"metadata.name": self.folder.name, "metadata.namespace": self.set["metadata"]["namespace"]}
        values = {
            each["name"]: fields[each["valueFrom"]["fieldRef"]["fieldPath"]] for each in self.container["env"]
        }
        words = [re.sub(r"\$\((\w+)\)", lambda found: values[found[1]], word) for word in words]
        return [word.replace("=/", f"={self.folder}/") for word in words]

    def arguments(self, **changes):
        return [*self.expand(self.container["args"]), *super().arguments(**changes)[1:]]

    def probe(self, kind):
        """The kubelet does not check the certificate either."""
        request = self.container[kind]["httpGet"]
        assert (request["scheme"], request["port"]) == ("HTTPS", "https")
        context = ssl.SSLContext(ssl.PROTOCOL_TLS_CLIENT)
        context.check_hostname, context.verify_mode = False, ssl.CERT_NONE
        with contextlib.closing(http.client.HTTPSConnection(self.http_address, context=context)) as link:
            link.request("GET", request["path"])
            return link.getresponse().status == 200

    def pre_stop(self):
        program, *words = self.expand(self.container["lifecycle"]["preStop"]["exec"]["command"])
        assert program == BINARY.name
        assert "--server=127.0.0.1:7070" in words
        return run_cli(*words, "--server", self.address)


@pytest.fixture(scope="module")
def deployment(tmp_path_factory):
    home = tmp_path_factory.mktemp("kubernetes")
    return Deployment(home, make_tls(home / "tls"))


@pytest.mark.parametrize("version", ["1.25", "1.37"])
def test_every_object_meets_the_schemas(deployment, version):
    validate = functools.partial(kubernetes_validate.validate, desired_version=version, strict=True)
    kinds = {"Namespace", "ConfigMap", "Secret", "Service", "StatefulSet", "PodDisruptionBudget"}
    assert {each["kind"] for each in deployment.objects} == kinds
    assert {validate(each) for each in deployment.objects} == {version}
    mistyped = yaml.safe_dump(deployment.find("StatefulSet", "fedagg")).replace(
        "readinessProbe", "readyProbe"
    )
    with pytest.raises(kubernetes_validate.ValidationError, match="readyProbe"):
        validate(yaml.safe_load(mistyped))


def test_the_objects_refer_to_each_other(deployment, tmp_path):
    pod = Pod(tmp_path / "fedagg-0", deployment)
    spec, labels = pod.set["spec"], pod.set["spec"]["template"]["metadata"]["labels"]
    assert spec["replicas"] == 3
    assert spec["selector"] == deployment.find("PodDisruptionBudget", "fedagg")["spec"]["selector"]
    assert spec["selector"] == {"matchLabels": labels}
    ports = {port["name"]: port["containerPort"] for port in pod.container["ports"]}
    for name in ("fedagg", spec["serviceName"]):
        service = deployment.find("Service", name)["spec"]
        assert service["selector"] == labels
        assert all(ports[port["targetPort"]] == port["port"] for port in service["ports"])
    assert {
        f"--listen=:{ports['grpc']}",
        f"--http=:{ports['https']}",
        f"--advertise=fedagg-0.{spec['serviceName']}.fedagg.svc:{ports['grpc']}",
    } <= set(pod.arguments())
    user = pod.spec["securityContext"]
    assert f"USER {user['runAsUser']}:{user['runAsGroup']}\n" in (ROOT / "Dockerfile").read_text()


def test_the_daemon_accepts_the_arguments_and_gets_no_key_that_it_does_not_need(deployment, tmp_path):
    pod = Pod(tmp_path / "fedagg-0", deployment)
    checked = run_cli(*pod.expand(pod.container["args"]), "--check")
    assert (checked.returncode, checked.stderr) == (0, "")
    secrets = [each["data"] for each in deployment.objects if each["kind"] == "Secret"]
    sent = {base64.b64decode(text) for data in secrets for text in data.values()}
    assert (deployment.folder / "federation/server.key").read_bytes() in sent
    for name in ("ca.key", "admin.credentials"):
        assert (deployment.folder / "federation" / name).read_bytes() not in sent


def test_the_pods_run_a_round_take_up_a_revocation_and_drain(tmp_path):
    with contextlib.ExitStack() as stack:
        etcd = stack.enter_context(Etcd(tmp_path / "etcd", tls=True))
        deployment = Deployment(tmp_path, etcd.tls)
        credentials = deployment.folder / "site-a.credentials"
        pods = []
        for number, address in enumerate(free_addresses(3)):
            options = {"cluster": etcd.members[0].address, "listen": address, "advertise": address}
            pod = Pod(tmp_path / f"fedagg-{number}", deployment, clients_per_round=1, **options)
            pods.append(stack.enter_context(pod))
            pod.start()
        for pod, kind in itertools.product(pods, ("startupProbe", "livenessProbe", "readinessProbe")):
            eventually(functools.partial(pod.probe, kind))

        with fedagg.Client(pods[0].address, credentials=credentials) as client:
            client.init({"w": f32(0, 0)})
            next(client.rounds()).push({"w": f32(3, 4)}, weight=1)
        with fedagg.Client(pods[2].address, credentials=credentials) as client:
            assert client.pull(1)["w"].tolist() == [3, 4]

        assert run_cli("revoke", "site-a", "--dir", deployment.folder / "federation").returncode == 0
        deployment.render()
        pods[1].mount()
        eventually(lambda: "revoked" in pods[1].cli("status", "--credentials", credentials).stderr)

        drained = pods[0].pre_stop()
        assert drained.returncode == 0, drained.stderr
        assert not pods[0].probe("readinessProbe")
        assert pods[0].probe("livenessProbe")
        assert "every user can read it" not in pods[0].log
