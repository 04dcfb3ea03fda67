"""--freeze and --local."""

from tests.harness import assert_same, f32, refusal_of, run_cli

MODEL = {"encoder.w": f32(1, 1), "encoder.b": f32(2), "bn.mean": f32(3), "head[0]": f32(4), "w": f32(0)}
PATTERNS = {"freeze": ["encoder.*", "head[0]"], "local": ["bn.*"]}


def marks(client):
    tensors = client.pull().header.tensors
    return {
        "frozen": {tensor.name for tensor in tensors if tensor.frozen},
        "local": {tensor.name for tensor in tensors if tensor.local},
    }


def test_a_frozen_tensor_may_be_left_out_or_sent_unchanged(daemon):
    client = daemon(MODEL, clients_per_round=2, **PATTERNS).client
    refusal = refusal_of(client.push, "a", MODEL | {"encoder.b": f32(9)})
    assert (refusal.reason, refusal.tensor) == ("frozen_tensor", "encoder.b")
    client.push("a", MODEL | {"w": f32(1)})
    client.push("b", {"w": f32(3)})
    assert_same(client.pull(1), MODEL | {"w": f32(2)})


def test_what_is_sent_for_a_local_tensor_is_ignored(daemon):
    client = daemon(MODEL, **PATTERNS).client
    client.push("a", {"bn.mean": f32(50), "w": f32(1)})
    assert_same(client.pull(1), MODEL | {"w": f32(1)})
    assert list(client.pull(1, since_version=0)) == ["w"]


def test_patterns_are_fixed_for_the_run(daemon):
    server = daemon(MODEL, **PATTERNS)
    expected = {"frozen": {"encoder.w", "encoder.b", "head[0]"}, "local": {"bn.mean"}}
    assert marks(server.client) == expected
    server.restart(freeze=["head[0]", "encoder.*"])
    server.restart(freeze=None, local=None)
    assert marks(server.client) == expected
    server.stop()
    refused = run_cli(*server.arguments(freeze="encoder.*"))
    assert (refused.returncode, "--freeze" in refused.stderr) == (1, True)


def test_a_pattern_that_matches_nothing_is_a_mistake(daemon, tmp_path):
    refused = run_cli(
        *daemon(MODEL).arguments(state_dir=tmp_path / "new", listen="127.0.0.1:0", http="off", local="bn")
    )
    assert refused.returncode == 1
    assert "--local 'bn' matches no tensor" in refused.stderr
