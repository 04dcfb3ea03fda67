"""The daemon as a child process, for notebooks, simulations and tests."""

import os
import re
import shutil
import subprocess
import sys
import tempfile
import weakref
from pathlib import Path
from typing import Any

from ._admin import Admin
from ._errors import ServerError
from ._experiments import spell_options
from ._initial import InitialModel
from ._tensors import Tensors

_READY = re.compile(r"fedagg: serving gRPC on (\S+)(?: and HTTP on (\S+))?")
_DEFAULTS = {"listen": "127.0.0.1:0", "http": "127.0.0.1:0", "clients_per_round": 1}
_BUNDLED = Path(__file__).with_name("bin") / "fedagg"  # only the manylinux wheel has it
# Each command is one line, since the shells of Windows and macOS continue a line in different ways.
_ONLY_ON_LINUX = """\
the daemon runs only on Linux. To run it in Docker, give these commands in a clone of fedagg's repository:

    docker build --tag fedagg .
    docker run --rm --volume federation:/var/lib/fedagg fedagg init . --host localhost --clients-per-round 1
    docker run --rm --volume federation:/var/lib/fedagg fedagg enroll site-a
    docker run --detach --name fedagg --volume federation:/var/lib/fedagg --publish 127.0.0.1:7070:7070 \
--read-only --cap-drop ALL fedagg serve --config fedagg.yaml
    docker cp fedagg:/var/lib/fedagg/site-a.credentials .

Then connect with fedagg.Client(credentials="site-a.credentials"). See docs/guides/systems.md"""


def _check_system() -> None:
    if sys.platform != "linux":
        raise ServerError(_ONLY_ON_LINUX)


def _find_daemon(binary: str | os.PathLike[str] | None) -> str:
    default = _BUNDLED if _BUNDLED.exists() else "fedagg"
    wanted = os.fspath(binary or os.environ.get("FEDAGG_BINARY") or default)
    found = shutil.which(wanted)
    if found is None:
        raise ServerError(
            f"cannot find the daemon {wanted!r}: install the manylinux wheel that scripts/wheel makes. "
            "Or run scripts/build and put build/fedagg on PATH, or give its path in FEDAGG_BINARY or as "
            "binary="
        )
    return found


class _Child:
    """The daemon under its guardian, and the folder for its files."""

    def __init__(self) -> None:
        self.scratch = Path(tempfile.mkdtemp(prefix="fedagg-"))
        self._owner = os.getpid()
        self._process: subprocess.Popen[str] | None = None
        self._last_log = ""

    def start(self, command: list[str]) -> re.Match[str] | None:
        """The line that says where it listens, or None if it has exited."""
        guardian = [sys.executable, "-I", "-S", str(Path(__file__).with_name("_guardian.py"))]
        with (self.scratch / "log").open("w") as log:
            self._process = subprocess.Popen(
                [*guardian, str(self._owner), str(self.scratch), *command],
                # A variable that is meant for another daemon would change this one's run.
                env={name: value for name, value in os.environ.items() if not name.startswith("FEDAGG_")},
                stdin=subprocess.DEVNULL,
                stdout=subprocess.PIPE,
                stderr=log,
                text=True,
                start_new_session=True,  # interrupting a notebook's cell must not end the run
            )
        return next(filter(None, map(_READY.match, self._process.stdout or ())), None)

    def log(self) -> str:
        try:
            return (self.scratch / "log").read_text(errors="replace")
        except FileNotFoundError:
            return self._last_log

    def stop(self) -> None:
        if os.getpid() != self._owner:  # a forked worker is exiting
            return
        if self._process:
            self._process.terminate()
            self._process.communicate()
        self._last_log = self.log()
        shutil.rmtree(self.scratch, ignore_errors=True)


class Server:
    """Runs `fedagg serve` on free loopback ports, until `close` or the end of a `with` or of this process.

    `model` is a file's path, or tensors, or None to wait for `Client.init`. With no `state_dir`, the run is
    kept in a fresh folder that is removed at the end. Options are serve's flags with underscores, as in
    `rounds=3` and `freeze=["encoder.*"]`, and `config` is a dict for --set. The daemon is `binary`, or
    $FEDAGG_BINARY, or the one in this package, or else found on PATH.
    """

    def __init__(
        self,
        model: Tensors | str | os.PathLike[str] | None = None,
        *,
        state_dir: str | os.PathLike[str] | None = None,
        binary: str | os.PathLike[str] | None = None,
        **options: Any,
    ) -> None:
        _check_system()
        daemon = _find_daemon(binary)
        self._child = _Child()
        self._stop = weakref.finalize(self, self._child.stop)
        self.state_dir = self._child.scratch / "state" if state_dir is None else Path(state_dir)
        try:
            if model is not None and not isinstance(model, str | os.PathLike):
                initial, model = InitialModel.read(model), self._child.scratch / "init.safetensors"
                initial.check_patterns(options)
                initial.save(model)
            given = {**_DEFAULTS, "model": model, "state_dir": self.state_dir, **options}
            if "clients_per_round" not in options and (self.state_dir / "options.json").exists():
                del given["clients_per_round"]  # the default must not replace what the run remembers
            flags = [f"--{option}" for option in spell_options(given)]
            ready = self._child.start([daemon, "serve", *flags])
        except BaseException:
            self.close()
            raise
        if ready is None:
            self.close()
            raise ServerError(f"the daemon did not start:\n{self.log.strip()}")
        self.address: str = ready[1]
        self.http_address: str | None = ready[2]

    def __enter__(self) -> "Server":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __repr__(self) -> str:
        return f"<Server at {self.address}, with its run in {self.state_dir}>"

    @property
    def log(self) -> str:
        """All that the daemon has logged."""
        return self._child.log()

    def admin(self) -> Admin:
        """A new admin client, with the daemon's token if it has one."""
        token_file = self.state_dir / "admin.token"
        return Admin(self.address, token_file=token_file if token_file.exists() else None)

    def close(self) -> None:
        self._stop()
