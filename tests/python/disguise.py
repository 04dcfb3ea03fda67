"""Makes this Python look like the one for macOS or Windows, and then runs a program.

Usage: python disguise.py darwin|win32 PROGRAM ARGUMENT...

It removes what that system lacks. The standard library and the dependencies are imported first, because they
are builds for Linux.
"""

import fcntl
import fnmatch
import importlib
import os
import runpy
import ssl
import stat
import sys
import tempfile

IMPORTED_FIRST = """concurrent.futures.process concurrent.futures.thread google.protobuf.descriptor_pool grpc
    cryptography.hazmat.primitives.ciphers http.client ml_dtypes multiprocessing.connection numpy.random
    sqlite3 subprocess uuid xxhash"""

# For each module, patterns of the names that are absent. No patterns means that the whole module is.
ONLY_ON_LINUX = {
    "os": """O_DIRECT O_NOATIME O_PATH O_TMPFILE *xattr copy_file_range eventfd* fdatasync getrandom
        memfd_create pidfd_open pipe2 posix_fadvise posix_fallocate sched_[gs]et* splice""",
    "mmap": "MADV_*HUGEPAGE MADV_DONTDUMP MADV_DONTFORK MADV_REMOVE MAP_POPULATE",
    "select": "epoll",
    "signal": "SIGPWR SIGRT* pidfd_send_signal sigtimedwait sigwaitinfo",
    "socket": "SO_PEERCRED TCP_CORK TCP_KEEPIDLE TCP_QUICKACK TCP_USER_TIMEOUT",
}
NOT_ON_WINDOWS = {
    "os": """O_CLOEXEC O_DIRECTORY O_*SYNC WNOHANG *chown fchmod fork* get*[ug]id getloadavg getpg* killpg
        lockf mkfifo nice pread* pwrite* readv register_at_fork sendfile setsid *statvfs sync sysconf uname
        wait[34] writev""",
    "mmap": "MADV_* MAP_* PROT_*",
    "select": "poll",
    "signal": "SIGALRM SIGCHLD SIGHUP SIGKILL SIGPIPE SIGQUIT SIGSTOP SIGUSR? alarm pthread_* setitimer",
    "socket": "AF_UNIX MSG_DONTWAIT SO_REUSEPORT",
    "time": "CLOCK_* clock_* tzset",
    **dict.fromkeys(["fcntl", "grp", "pty", "pwd", "resource", "syslog", "termios", "tty"], ""),
}


def remove(absent):
    for module_name, patterns in absent.items():
        if not patterns:
            sys.modules[module_name] = None
        for pattern in patterns.split():
            module = importlib.import_module(module_name)
            for name in fnmatch.filter(dir(module), pattern):
                delattr(module, name)


def sync_only_files(descriptor, fsync=os.fsync):
    if stat.S_ISDIR(os.fstat(descriptor).st_mode):
        raise PermissionError("Windows cannot open a folder")
    fsync(descriptor)


def disguise(platform):
    for name in IMPORTED_FIRST.split():
        importlib.import_module(name)
    tempfile._O_TMPFILE_WORKS = False
    remove(ONLY_ON_LINUX)
    if platform == "win32":
        remove(NOT_ON_WINDOWS)
        os.fsync = sync_only_files
        ssl.enum_certificates = lambda store: []
    else:
        fcntl.F_FULLFSYNC = 51  # Linux refuses it, as a network share may on macOS
    sys.platform = platform


if __name__ == "__main__":
    disguise(sys.argv[1])
    sys.argv = sys.argv[2:]
    runpy.run_path(sys.argv[0], run_name="__main__")
