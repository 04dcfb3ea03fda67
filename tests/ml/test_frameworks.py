"""JAX, Flax, Keras and scikit-learn. They share one file so that one process imports them."""

import contextlib
import copy
import os
import re
import runpy
import sys
from functools import partial

import fedagg
import numpy as np
import pytest

from .programs import EXAMPLES

pytestmark = [pytest.mark.ml, pytest.mark.filterwarnings("error::UserWarning")]
pytestmark.append(pytest.mark.filterwarnings("ignore::sklearn.exceptions.ConvergenceWarning"))

os.environ |= {"KERAS_BACKEND": "jax", "JAX_PLATFORMS": "cpu"}

ROWS = np.random.default_rng(0).normal(size=(60, 4))
LABELS = np.array(["cat", "dog", "eel"])[ROWS[:, :3].argmax(axis=1)]


@pytest.fixture
def start():
    """Gives `start(model, names, **options)`, a client of a new daemon."""
    with contextlib.ExitStack() as stack:

        def make(model, names=("a",), **options):
            server = stack.enter_context(fedagg.Server(model, clients_per_round=len(names), **options))
            return stack.enter_context(fedagg.Client(server.address, names=names))

        yield make


@pytest.mark.parametrize("framework", ["flax", "keras", "sklearn"])
def test_the_example_learns(framework, monkeypatch, capsys):
    path = EXAMPLES / f"frameworks/{framework}_digits.py"
    monkeypatch.setattr(sys, "argv", [path.name, "--rounds", "4"])
    runpy.run_path(str(path))
    assert float(re.fullmatch(r"Accuracy: (.*)%\n", capsys.readouterr().out)[1]) > 85
    assert len(path.read_text().splitlines()) < 60


# ---- JAX and Flax


def test_a_pytree_comes_back_with_its_structure_types_and_keys(start):
    import jax
    from flax import core, struct

    @struct.dataclass
    class State:
        variables: core.FrozenDict
        key: jax.Array
        label: str = struct.field(pytree_node=False)

    def state(value, dtype, seed):
        same = jax.device_put(np.full(2, value, dtype))
        variables = {"params": {"w": same, "b": None}, "batch_stats": {"var": same}}
        return State(core.freeze(variables), jax.random.key(seed), "net")

    model = start(state(3, np.float32, 0)).pull()
    assert set(model) == {"variables.params.w", "variables.batch_stats.var"}
    assert (model.statistics, model.tied) == ({"variables.batch_stats.var"}, {})

    old = state(0, jax.numpy.bfloat16, 1)
    with pytest.raises(TypeError, match="State is immutable"):
        model.load_into(old)
    holder = {"variables": old.variables}
    model.load_into(holder)
    new = model.load_like(old)
    assert jax.tree.structure(new) == jax.tree.structure(old)
    assert new.key is old.key
    for leaf in jax.tree.leaves([new.variables, holder, model.load_like(jax.eval_shape(lambda: holder))]):
        assert isinstance(leaf, jax.Array)
        assert (leaf.dtype, leaf.tolist(), leaf.committed) == (jax.numpy.bfloat16, [3, 3], False)


def test_an_nnx_module_is_loaded_in_place_and_keeps_its_random_state(start):
    from flax import nnx

    class Net(nnx.Module):
        def __init__(self, value):
            self.weight = nnx.Param(np.full(2, value, np.float32))
            self.same = self.weight
            self.norms = nnx.List([nnx.BatchNorm(2, use_bias=False, use_scale=False, rngs=nnx.Rngs(0))])
            self.norms[0].mean[...] += value
            self.dropout = nnx.Dropout(0.5, rngs=nnx.Rngs(value))

    def values(net):
        return net.weight[...].tolist(), net.same[...].tolist(), net.norms[0].mean[...].tolist()

    model = start(Net(1)).pull()
    assert set(model) == {"same", "norms.0.mean", "norms.0.var"}
    assert model.statistics == {"norms.0.mean", "norms.0.var"}
    net, other = Net(2), Net(3)
    key = net.dropout.rngs.key[...]
    assert values(model.load_like(net)) == ([1, 1],) * 3
    assert values(net) == ([2, 2],) * 3
    model.load_into(net)
    nnx.update(other, model.load_like(nnx.state(other)))
    assert values(net) == values(other) == ([1, 1],) * 3
    assert net.dropout.rngs.key[...] == key


def test_a_legacy_random_key_is_refused(start):
    import jax

    task = next(start({"w": np.zeros(2), "key": np.zeros(2, np.uint32)}).rounds())
    with pytest.raises(TypeError, match=r"'key' looks like .*PRNGKey.*jax\.random\.key"):
        task.push({"w": np.ones(2), "key": jax.random.PRNGKey(0)}, weight=1)


def test_the_state_of_an_optimiser_stays_at_the_site(start):
    import optax
    from flax import nnx
    from flax.training.train_state import TrainState

    def state(value):
        params = {"w": np.full(2, value, np.float32)}
        return TrainState.create(apply_fn=None, params=params, tx=optax.adam(0.1)).replace(step=value)

    model, old = start(state(3)).pull(), state(7)
    new = model.load_like(old)
    assert set(model) == {"params.w"}
    assert (new.params["w"].tolist(), new.step) == ([3, 3], 7)
    assert new.opt_state is old.opt_state

    net = nnx.Dict(w=nnx.Param(np.ones(2, np.float32)))
    optimizer = nnx.Optimizer(net, optax.adam(0.1), wrt=nnx.Param)
    both = {"net": net, "optimizer": optimizer, "loss": nnx.metrics.Average()}
    assert set(start(both).pull()) == {"net.w"}


def test_a_pytree_is_summed_securely(start):
    import jax

    params = ({"w": jax.device_put(np.zeros(2, np.float32))},)
    client = start(params, ["1", "2", "6"], rounds=1, secure_aggregation=True)
    for task in client.rounds():
        task.push(jax.tree.map(lambda w, task=task: w + int(task.name), task.load_like(params)), weight=1)
    np.testing.assert_allclose(client.final_model().load_like(params)[0]["w"], 3, atol=1e-6)


# ---- Keras


def keras_model():
    import keras
    from keras import layers

    shared = layers.Dense(4, kernel_initializer="ones")
    inner = keras.Sequential(
        [layers.Dense(4, kernel_initializer="ones", trainable=False), layers.Dropout(0.5)]
    )
    inputs = keras.Input((4,))
    x = layers.BatchNormalization()(inner(shared(shared(layers.Normalization()(inputs)))))
    x = layers.Dense(4, use_bias=False, kernel_initializer="ones")(x)
    return keras.Model(inputs, layers.Dense(1, use_bias=False, kernel_initializer="ones", name="head_2")(x))


def test_keras_names_and_statistics_do_not_depend_on_the_build_or_on_freezing(start):
    statistics = {"normalization/mean", "normalization/variance"}
    statistics |= {"batch_normalization/moving_mean", "batch_normalization/moving_variance"}
    others = {"dense/kernel", "dense/bias", "sequential/dense/kernel", "sequential/dense/bias"}
    others |= {"batch_normalization/gamma", "batch_normalization/beta", "normalization/count"}
    for is_trainable in [True, False]:
        net = keras_model()
        net.trainable = is_trainable
        model = start(net).pull()
        assert set(model) == statistics | others | {"dense_1/kernel", "head_2/kernel"}
        assert (model.statistics, model.tied) == (statistics, {})


def test_keras_layers_that_name_their_own_layers_match_too():
    import keras

    def recurrent():
        cell = keras.layers.SimpleRNN(2, kernel_initializer="ones", recurrent_initializer="ones")
        layer = keras.layers.Bidirectional(cell)
        layer.build((1, 3, 2))
        return layer

    assert fedagg.fingerprint(recurrent()) == fedagg.fingerprint(recurrent())


def test_a_loaded_keras_model_predicts_as_the_first_does(start):
    first, second = keras_model(), keras_model()
    first.set_weights([weight + 1 for weight in first.get_weights()])
    first.layers[1].finalize_state()
    before = second.predict_on_batch(ROWS)
    start(first).pull().load_into(second)
    np.testing.assert_array_equal(second.predict_on_batch(ROWS), first.predict_on_batch(ROWS))
    assert not np.allclose(before, first.predict_on_batch(ROWS))


def test_an_unbuilt_keras_model_is_explained(start):
    import keras

    for call in [fedagg.fingerprint, start({"w": [0.0]}).pull().load_into]:
        with pytest.raises(ValueError, match=r"no weights yet.*keras\.Input"):
            call(keras.Sequential([keras.layers.Dense(1)]))


# ---- scikit-learn


def estimator(source):
    from sklearn import linear_model, neural_network, svm

    made = eval(source, vars(linear_model) | vars(neural_network) | vars(svm))
    return made.set_params(random_state=0) if "random_state" in made.get_params() else made


TARGETS = {
    "classes": LABELS,
    "binary": LABELS == "cat",
    "multilabel": (ROWS[:, :3] > 0).astype(int),
    "number": np.exp(ROWS[:, 0]),
    "numbers": ROWS[:, :2],
}


@pytest.mark.parametrize(
    ("source", "target"),
    [
        ("LogisticRegression()", "classes"),
        ("LinearSVC()", "binary"),
        ("RidgeClassifier()", "classes"),
        ("RidgeClassifier()", "multilabel"),
        ("LinearRegression(fit_intercept=False)", "numbers"),
        ("Lasso(0.1)", "number"),
        ("PoissonRegressor()", "number"),
        ("HuberRegressor()", "number"),
        ("MLPClassifier((5, 3), max_iter=5)", "classes"),
        ("MLPClassifier(5, max_iter=5, solver='lbfgs')", "binary"),
        ("MLPClassifier(5, max_iter=5)", "multilabel"),
        ("MLPRegressor(hidden_layer_sizes=5, max_iter=5)", "numbers"),
    ],
)
def test_an_estimator_that_was_only_loaded_predicts_and_can_be_fitted(start, source, target):
    first, second = estimator(source).fit(ROWS, TARGETS[target]), estimator(source)
    start(first).pull().load_into(second)
    for method in ["predict", "predict_proba"]:
        if hasattr(first, method):
            np.testing.assert_array_equal(getattr(second, method)(ROWS), getattr(first, method)(ROWS))
    second.fit(ROWS, TARGETS[target])


@pytest.mark.parametrize("is_fitted", [False, True])
@pytest.mark.parametrize(
    ("source", "target", "method"),
    [
        ("SGDClassifier(learning_rate='constant', eta0=1e-9)", "classes", "partial_fit"),
        ("SGDClassifier(learning_rate='constant', eta0=1e-9, average=True)", "binary", "partial_fit"),
        ("SGDRegressor(eta0=1e-9, average=True)", "number", "partial_fit"),
        ("SGDRegressor(eta0=1e-9)", "number", "fit"),
        ("LogisticRegression(tol=1e9)", "classes", "fit"),
        ("MLPClassifier(5, learning_rate_init=1e-9, max_iter=2)", "classes", "partial_fit"),
        ("MLPClassifier(5, learning_rate_init=1e-9, max_iter=2, warm_start=True)", "classes", "fit"),
        ("MLPRegressor(hidden_layer_sizes=5, learning_rate_init=1e-9, early_stopping=True)", "number", "fit"),
    ],
)
def test_training_continues_from_the_loaded_weights(start, source, target, method, is_fitted):
    """The steps are too short to matter, so a fit that started anywhere else would end far away."""
    rows = ROWS.astype(np.float32)
    first = estimator(source).fit(rows, TARGETS[target])
    own = copy.deepcopy(first) if is_fitted else estimator(source)
    for weights in getattr(first, "coefs_", None) or [first.coef_]:
        weights += 1
    client = start(first, rounds=1)
    task = next(client.rounds())
    task.load_into(own)
    getattr(own, method)(rows, TARGETS[target])
    for weights in getattr(own, "coefs_", None) or [own.coef_]:
        weights += 1
    task.push(own, weight=1)
    for name, weights in client.final_model().items():
        np.testing.assert_allclose(weights, task.model[name] + name.startswith("coef"), atol=1e-4)


def calls_with_a_model(client):
    task = next(client.rounds())
    pushes = [partial(task.push, weight=1), partial(client.push, weight=1, name="a")]
    return [task.load_into, task.model.load_into, client.init, *pushes]


@pytest.mark.parametrize("options", [{}, {"secure_aggregation": True}])
def test_a_site_with_other_classes_is_refused_everywhere(start, options):
    ours, theirs = (
        estimator("LogisticRegression()").fit(ROWS[absent != LABELS], LABELS[absent != LABELS])
        for absent in ["eel", "dog"]
    )
    client = start(ours, ["a", "b", "c"], **options)
    for call in calls_with_a_model(client):
        with pytest.raises(fedagg.ModelMismatch, match=r'\["cat","eel"\], but the run has .*"dog"'):
            call(theirs)


@pytest.mark.parametrize(("columns", "words"), [("dcba", "in the same order"), ("", "no column names")])
def test_a_site_whose_columns_may_differ_is_refused_everywhere(start, columns, words):
    ours, theirs = (estimator("Ridge()").fit(ROWS, ROWS[:, 0]) for _ in range(2))
    theirs.feature_names_in_ = np.array(list("abcd"), object)
    if columns:
        ours.feature_names_in_ = np.array(list(columns), object)
    for call in calls_with_a_model(start(ours)):
        with pytest.raises(fedagg.ModelMismatch, match=words):
            call(theirs)


def test_a_regressor_is_refused_in_a_run_of_classifiers(start):
    client = start(estimator("MLPClassifier(5, max_iter=1)").fit(ROWS, TARGETS["binary"]))
    regressor = estimator("MLPRegressor(hidden_layer_sizes=5, max_iter=1)").fit(ROWS, ROWS[:, 0])
    for call in calls_with_a_model(client):
        with pytest.raises(fedagg.ModelMismatch, match="has no classes, but the run has"):
            call(regressor)


def test_the_classes_and_columns_follow_a_model_into_a_file_or_a_new_run(start):
    first = estimator("LogisticRegression()").fit(ROWS, LABELS)
    first.feature_names_in_ = np.array(list("abcd"), object)
    model = start(first).pull()
    model.save("model.safetensors")
    for source in [model, "model.safetensors"]:
        loaded, again = estimator("LogisticRegression()"), start(source).pull()
        again.load_into(loaded)
        assert (list(loaded.classes_), list(loaded.feature_names_in_)) == (
            ["cat", "dog", "eel"],
            list("abcd"),
        )
        loaded.feature_names_in_ = loaded.feature_names_in_[::-1]
        with pytest.raises(fedagg.ModelMismatch, match="same columns, in the same order"):
            again.load_into(loaded)


def test_estimators_that_cannot_be_federated_as_they_are_are_explained(start):
    from sklearn.pipeline import make_pipeline

    mlp = estimator("MLPClassifier(5, max_iter=1)")
    for bad, error, words in [
        (mlp, ValueError, "not fitted"),
        (make_pipeline(mlp), TypeError, "Pipeline.*pass the last step"),
        (estimator("SVC()"), TypeError, "only linear models and MLPs"),
    ]:
        with pytest.raises(error, match=words):
            fedagg.fingerprint(bad)
    task = next(start(mlp.fit(ROWS, LABELS)).rounds())
    for source in [
        "MLPClassifier(6)",
        "MLPClassifier((5, 5))",
        "MLPRegressor(hidden_layer_sizes=5)",
        "Ridge()",
    ]:
        other = estimator(source)
        before = dict(vars(other))
        with pytest.raises(fedagg.ModelMismatch):
            task.load_into(other)
        assert vars(other) == before
    task.load_into(mlp)
    with pytest.raises(ValueError, match=r"discarded the weights.*warm_start=True"):
        task.push(mlp.fit(ROWS, LABELS), weight=1)
