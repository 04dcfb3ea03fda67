"""The version of this package and of the daemon. CMakeLists.txt and pyproject.toml both read it from here."""

__version__ = "0.2.0"
