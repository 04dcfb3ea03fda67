"""What scripts/test-wheel checks in a throw-away root. The argument is where the wheels were built."""

import contextlib
import ctypes
import json
import os
import re
import shutil
import signal
import struct
import subprocess
import sys
import zipfile
from pathlib import Path

TRIAL = Path("/trial")
PYTHON, FEDAGG = "/trial/env/bin/python", "/trial/env/bin/fedagg"
BUNDLES = {
    "Debian": "/etc/ssl/certs/ca-certificates.crt",
    "RHEL": "/etc/pki/tls/certs/ca-bundle.crt",
    "Fedora": "/etc/pki/ca-trust/extracted/pem/tls-ca-bundle.pem",
    "SUSE": "/etc/ssl/ca-bundle.pem",
    "Alpine": "/etc/ssl/cert.pem",
}
BROKEN_CONFIGURATION = "config_diagnostics = 1\nopenssl_conf = missing\n"

SITE = """
import fedagg, numpy as np
with fedagg.Client(credentials="a.credentials") as client:
    client.init({"w": np.zeros(2, np.float32)})
    next(client.rounds()).push({"w": np.float32([1, 2])}, weight=3)
"""

# Large enough for the vector code of the digest, which the client checks with its own xxHash.
SERVER = """
import fedagg, numpy as np
values = np.arange(1_000_003, dtype=np.float32)
with fedagg.Server({"w": values * 0}) as server, fedagg.Client(server.address, "a") as client:
    client.push({"w": values}, weight=1)
    assert (client.pull(1)["w"] == values).all()
    print(client.status().server_version, fedagg.__version__)
"""


def attempt(*command, **variables):
    return subprocess.run(command, env=os.environ | variables, capture_output=True, text=True, timeout=600)


def run(*command, **variables):
    result = attempt(*command, **variables)
    assert result.returncode == 0, f"{command} failed:\n{result.stdout}{result.stderr}"
    return result.stdout


def install(pattern, *more):
    (wheel,) = TRIAL.glob(pattern)
    run(PYTHON, "-m", "pip", "install", "--no-index", "--no-compile", "--find-links=packages", wheel, *more)


@contextlib.contextmanager
def serving(*options):
    with subprocess.Popen(
        [FEDAGG, "serve", "--log-level=error", *options], stdout=subprocess.PIPE, text=True
    ) as daemon:
        try:
            assert "serving gRPC" in daemon.stdout.readline()
            yield daemon
        finally:
            daemon.send_signal(signal.SIGTERM)
    assert daemon.returncode == 0


def the_pure_wheel_has_no_command_and_says_so():
    run(sys.executable, "-m", "venv", "env")
    install("fedagg-*-any.whl")
    assert not Path(FEDAGG).exists()
    assert "cannot find the daemon" in attempt(PYTHON, "-c", SERVER).stderr
    run(PYTHON, "-m", "pip", "uninstall", "--yes", "fedagg")


def the_kernels_pass_their_self_test():
    install("fedagg-*manylinux*.whl")
    assert " 0 failed" in run(FEDAGG, "kernels", "--self-test")


def each_library_has_its_licence_and_no_file_names_the_checkout():
    with zipfile.ZipFile(next(TRIAL.glob("*manylinux*.whl"))) as wheel:
        files = {name: wheel.read(name) for name in wheel.namelist() if not name.endswith("/")}
    assert [name for name, content in files.items() if f"{sys.argv[1]}/".encode() in content] == []
    (notice,) = (name for name in files if name.endswith("/licenses/NOTICE"))
    rows = re.findall(r"^(\S+) \S+ \(.*\): (.*)$", files[notice].decode(), re.MULTILINE)
    libraries = re.findall(r"fedagg\.libs/(lib\w+?)p?[-.]", " ".join(files))
    assert len(libraries) > 10
    for library in libraries:
        (package,) = (package for package, listed in rows if re.search(rf"\b{library}p?[-.]", listed))
        assert any(name.startswith(notice.replace("NOTICE", f"{package}/")) for name in files)


def openblas_has_lapack_and_chooses_its_kernels_at_run_time():
    openblas = ctypes.CDLL(next(TRIAL.glob("env/lib/*/site-packages/fedagg.libs/libopenblas*")))
    openblas.openblas_get_config.restype = ctypes.c_char_p
    assert b"DYNAMIC_ARCH" in openblas.openblas_get_config()
    assert all(hasattr(openblas, name) for name in ("dgeqrt_", "dgemqrt_", "dgesdd_", "dgesvd_"))


def server_finds_the_daemon_without_path():
    daemon, package = run(PYTHON, "-c", SERVER).split()
    assert daemon == package
    assert run(FEDAGG, "--version") == f"fedagg {package}\n"


def a_federation_runs_over_tls_whatever_the_systems_openssl_is_told():
    run(FEDAGG, "init", "federation", "--host=localhost", "--clients-per-round=2")
    for name in "ab":
        run(FEDAGG, "enroll", name, "--dir=federation")
    Path("/etc/ssl").mkdir(exist_ok=True)
    Path("/etc/ssl/openssl.cnf").write_text(BROKEN_CONFIGURATION)
    with serving("--config=federation/fedagg.yaml") as daemon:
        assert os.readlink(f"/proc/{daemon.pid}/exe").endswith("/fedagg/bin/fedagg")
        run(PYTHON, "-c", SITE, OPENSSL_CONF="/dev/null")
        run(FEDAGG, "pull", "zeros.safetensors", "--credentials=b.credentials")
        run(FEDAGG, "push", "zeros.safetensors", "--weight=1", "--credentials=b.credentials")
        run(FEDAGG, "pull", "mean", "--version=1", "--credentials=b.credentials")
    Path("/etc/ssl/openssl.cnf").unlink()
    assert struct.unpack("<2f", Path("mean").read_bytes()[-8:]) == (0.75, 1.5)


def the_systems_cas_are_found_on_each_distribution():
    def is_trusted(**variables):
        result = attempt(FEDAGG, "status", "--server=localhost:7070", "--tls", **variables)
        assert result.returncode == 0 or "not signed by a trusted CA" in result.stderr, result.stderr
        return result.returncode == 0

    run(FEDAGG, "init", "other", "--host=localhost", "--clients-per-round=1")
    shutil.rmtree("/etc/ssl")
    identity = ["--tls-cert=federation/server.pem", "--tls-key=federation/server.key"]
    with serving("--state-dir=public", "--clients-per-round=1", *identity):
        assert not is_trusted()
        assert is_trusted(SSL_CERT_FILE="federation/ca.pem")
        for distribution, bundle in BUNDLES.items():
            Path(bundle).parent.mkdir(parents=True, exist_ok=True)
            shutil.copy("federation/ca.pem", bundle)
            assert is_trusted(), distribution
            assert not is_trusted(SSL_CERT_FILE="other/ca.pem"), distribution
            assert not is_trusted(SSL_CERT_DIR="other"), distribution
            Path(bundle).unlink()


def the_readmes_federation_runs():
    program = re.search(r"```python\n(.*?)```", Path("README.md").read_text(), re.DOTALL)[1]
    Path("first.py").write_text(program)
    assert run(PYTHON, "first.py") == program.rpartition("# ")[2]


def the_notebook_trains_and_plots():
    install("fedagg-*manylinux*.whl", "ipykernel", "matplotlib", "nbclient", "scikit-learn")
    run("env/bin/jupyter-execute", "--inplace", "digits.ipynb", PATH="/trial/env/bin")
    cells = json.loads(Path("digits.ipynb").read_text())["cells"]
    outputs = json.dumps([cell.get("outputs") for cell in cells])
    assert "image/png" in outputs
    assert float(re.search(r"Together: ([\d.]+)%", outputs)[1]) > 90


if __name__ == "__main__":
    if Path(__file__).parent != TRIAL:
        sys.exit("this deletes /etc/ssl, so only scripts/test-wheel may run it")
    os.chdir(TRIAL)
    print(os.confstr("CS_GNU_LIBC_VERSION"), "and Python", sys.version.split()[0], flush=True)
    for check in (
        the_pure_wheel_has_no_command_and_says_so,
        the_kernels_pass_their_self_test,
        each_library_has_its_licence_and_no_file_names_the_checkout,
        openblas_has_lapack_and_chooses_its_kernels_at_run_time,
        server_finds_the_daemon_without_path,
        a_federation_runs_over_tls_whatever_the_systems_openssl_is_told,
        the_systems_cas_are_found_on_each_distribution,
        the_readmes_federation_runs,
        the_notebook_trains_and_plots,
    ):
        check()
        print("ok:", check.__name__.replace("_", " "), flush=True)
