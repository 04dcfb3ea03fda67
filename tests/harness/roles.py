"""An init that gives its tensors roles, and a check that local values were not stored."""

from .client import MAX_CHUNK, init_messages
from .stubs import pb
from .tensors import Packed, dense, f32, pack

SECRET = f32(1234.5677, -8765.4321)  # a local tensor's values, whose bytes occur nowhere by chance


def tied(name, like):
    """Another name of that tensor, for an init."""
    return Packed(dense(like).fields | {"tied_to": name}, b"")


def statistic(array):
    return dense(array).claiming(statistic=True)


def init_with_roles(client, tensors, **options):
    """As Client.init(), but it leaves out the bytes that the admission calls withheld."""
    messages = init_messages("founder", tensors, takes_roles=True, **options)
    with client.start_init(*(message for message in messages if message.HasField("header"))) as upload:
        response = next(upload.call)
        if response.HasField("admission"):
            for place, tensor in enumerate(tensors.values()):
                payload = b"" if place in response.admission.withheld else pack(tensor).payload
                for start in range(0, len(payload), MAX_CHUNK):
                    upload.send(pb.InitRequest(chunk=payload[start : start + MAX_CHUNK]))
            upload.end()
            response = next(upload.call)
        return response.result


def assert_nowhere(folder):
    files = [path for path in folder.rglob("*") if path.is_file()]
    assert files
    assert [path for path in files if SECRET.tobytes() in path.read_bytes()] == []
