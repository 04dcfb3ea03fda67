"""Usage: notices.py PROGRAM LIBRARIES TOOLS FOLDER

Fills FOLDER with the licences of the libraries that PROGRAM loads from the conda environment LIBRARIES.
"""

import json
import os
import re
import shutil
import subprocess
import sys
from pathlib import Path
from typing import Any

INTRODUCTION = """\
The daemon in this wheel loads the libraries below, as conda-forge built them. The wheel carries them in
fedagg.libs/, except libgcc_s and libz, which come from the system. The licences are in this folder.
libquadmath is under the LGPL, and you may replace it there with a build of your own.

The recipe of each package, which names its source code, is at https://github.com/conda-forge.
The source code of libgfortran and libquadmath is that of GCC, at https://gcc.gnu.org.
"""


def packages_of(environment: Path) -> list[dict[str, Any]]:
    return [json.loads(record.read_text()) for record in sorted(environment.glob("conda-meta/*.json"))]


def loaded_files(program: Path, libraries: Path) -> set[str]:
    search_path = {"LD_LIBRARY_PATH": str(libraries / "lib")}
    listing = subprocess.check_output(["ldd", program], env=os.environ | search_path, text=True)
    return set(map(os.path.normpath, re.findall(rf"=> {re.escape(str(libraries))}/(\S+)", listing)))


def own_licences(package: dict[str, Any]) -> Path:
    return Path(package["extracted_package_dir"], "info/licenses")


def copy_licences(package: dict[str, Any], libraries: Path, tools: Path, folder: Path) -> None:
    if "GCC-exception" not in package["license"]:
        shutil.copytree(own_licences(package), folder)
        return
    # GCC's packages have only the exception, and not the GNU licences that it refers to.
    (linker,) = (tool for tool in packages_of(tools) if tool["name"].startswith("ld_impl_"))
    folder.mkdir()
    shutil.copy(libraries / "share/licenses/gcc-libs/RUNTIME.LIBRARY.EXCEPTION", folder)
    for name in ("COPYING3", "COPYING3.LIB"):
        shutil.copy(own_licences(linker) / name, folder)


def main(program: Path, libraries: Path, tools: Path, folder: Path) -> None:
    loaded = loaded_files(program, libraries)
    folder.mkdir()
    lines = [INTRODUCTION]
    for package in packages_of(libraries):
        if files := sorted(Path(file).name for file in loaded.intersection(package["files"])):
            copy_licences(package, libraries, tools, folder / package["name"])
            lines.append(f"{package['name']} {package['version']} ({package['license']}): {', '.join(files)}")
    (folder / "NOTICE").write_text("\n".join(lines) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
