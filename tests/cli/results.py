"""What a command has printed or saved."""

import json

import safetensors


def output_of(result, status=0):
    assert result.returncode == status, result.stderr
    return result.stdout


def json_of(result, status=0):
    return json.loads(output_of(result, status))


def metadata_of(path):
    with safetensors.safe_open(path, "numpy") as file:
        return file.metadata()
