"""What `cmake --install` gives, used from outside the checkout. scripts/test-package tests the .deb."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest

from tests.harness import BUILD, ROOT, f32

pytestmark = pytest.mark.release

PROGRAM = """
#include <fedagg/client.h>
#include <stdio.h>

int main(int argc, char **argv)
{
    fa_error err;
    fa_client *client = fa_client_open(&(fa_client_options){.server = argv[argc - 1], .name = "a"}, &err);
    fa_tensor w = {"w", FA_F32, .rank = 1, .shape = (uint64_t[]){2}, .values = (float[]){3, 4}};
    if (!client || !fa_client_push(client, &(fa_update){&w, 1, .weight = 1}, &err)) {
        return fputs(err.message, stderr), 1;
    }
    fa_client_close(client);
}
"""

PROJECT = """
cmake_minimum_required(VERSION 3.20)
project(site C)
find_package(fedagg 0.2 REQUIRED)
add_executable(site site.c)
target_link_libraries(site PRIVATE fedagg::client)
"""


def run(*command, cwd=None, **variables):
    environment = os.environ | {name: str(value) for name, value in variables.items()}
    return subprocess.check_output(command, cwd=cwd, env=environment, text=True, timeout=240)


@pytest.fixture(scope="module")
def prefix(tmp_path_factory):
    """Moved after it is installed, so that nothing in it can depend on where it was put."""
    folder = tmp_path_factory.mktemp("installed")
    run("flock", BUILD, "cmake", "--install", BUILD, "--prefix", folder / "first")
    return (folder / "first").rename(folder / "prefix")


@pytest.fixture(scope="module")
def libdir(prefix):
    return next(prefix.glob("lib*/**/libfedagg.so")).parent


def test_the_guide_works_word_for_word(prefix, libdir, tmp_path):
    transcript = run(
        ROOT / "tests/package/follow-guide",
        prefix / "share/doc/fedagg/docs/guides/deploy.md",
        "Start the server",
        f"{ROOT}/deploy/healthcheck",
        cwd=tmp_path,
        PATH=f"{prefix}/bin:{Path(sys.executable).parent}:{os.environ['PATH']}:/usr/sbin",
        PKG_CONFIG_PATH=libdir / "pkgconfig",
        LD_LIBRARY_PATH=libdir,
    )
    assert "version 3 is [3 4]" in transcript


def test_every_file_that_the_manual_lists_is_installed(prefix):
    table = (
        (ROOT / "docs/guides/deploy.md").read_text().partition("| Under the prefix")[2].partition("\n\n")[0]
    )
    paths = [path for row in table.splitlines()[2:] for path in re.findall("`(.*?)`", row.split("|")[1])]
    assert len(paths) > 10
    assert [path for path in paths if not any(prefix.glob(re.sub("^lib/", "lib*/**/", path)))] == []


def test_the_library_exports_what_its_headers_declare(prefix, libdir, tmp_path):
    includes = "".join(f'#include "{header}"\n' for header in (prefix / "include/fedagg").iterdir())
    (tmp_path / "all.c").write_text(includes)
    run("gcc", "-fsyntax-only", "-aux-info", "declared", f"-I{prefix}/include", "all.c", cwd=tmp_path)
    declared = set(re.findall(r"extern .*?\b(fa_\w+) \(", (tmp_path / "declared").read_text()))
    symbols = run("nm", "--dynamic", "--defined-only", "--format=just-symbols", libdir / "libfedagg.so")
    assert "fa_client_open" in declared
    assert set(symbols.split()) == declared

    dynamic = run("readelf", "--dynamic", libdir / "libfedagg.so")
    assert "[libfedagg.so.0.2]" in dynamic
    assert "blas" not in dynamic


def test_a_program_builds_with_find_package(prefix, daemon, tmp_path):
    (tmp_path / "site.c").write_text(PROGRAM)
    (tmp_path / "CMakeLists.txt").write_text(PROJECT)
    run("cmake", "-GNinja", f"-DCMAKE_PREFIX_PATH={prefix}", ".", cwd=tmp_path)
    run("ninja", cwd=tmp_path)
    server = daemon({"w": f32(0, 0)})
    run(tmp_path / "site", server.address)
    assert server.client.pull(1)["w"].tolist() == [3, 4]


def test_the_proto_compiles_alone(prefix, tmp_path):
    run("protoc", f"-I{prefix}/share/fedagg/proto", f"-o{tmp_path}/out", "fedagg/v1/fedagg.proto")
    assert b"Aggregator" in (tmp_path / "out").read_bytes()


def test_the_unit_is_valid_and_confined(prefix, tmp_path):
    # systemd looks for the program in the standard folders, where this one is not.
    text = (prefix / "share/fedagg/systemd/fedagg.service").read_text()
    unit = tmp_path / "fedagg.service"
    unit.write_text(text.replace("ExecStart=", f"ExecStart={prefix}/bin/"))
    verdict = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True, check=True
    )
    assert "fedagg" not in verdict.stderr
    run("systemd-analyze", "security", "--offline=true", "--threshold=15", unit)


def test_the_image_has_every_library_that_the_program_needs(prefix):
    def plain(name):
        return re.sub(r"\.so|[^a-z0-9]", "", name)

    needed = re.findall(r"NEEDED.*\[(.*)\]", run("readelf", "--dynamic", prefix / "bin/fedagg"))
    dockerfile = (ROOT / "Dockerfile").read_text().replace(" zlib1g ", " libz1 ")  # as its library is named
    packages = [plain(name) for name in re.findall(r" (lib[\w.-]+)", dockerfile)]
    implied = ("libc.", "libm.", "ld-", "libcrypto.")  # by the base, or by libssl3
    wanted = [plain(name) for name in needed if not name.startswith(implied)]
    assert "libjansson4" in wanted
    assert [name for name in wanted if not any(package.startswith(name) for package in packages)] == []
