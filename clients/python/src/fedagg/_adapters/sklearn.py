"""scikit-learn's linear models and MLPs.

scikit-learn has no call that sets an estimator's weights. So a load sets the attributes that `fit` would
have set, as far as `predict`, `partial_fit` and a warm start read them.
"""

import sys
import weakref
from abc import abstractmethod
from collections.abc import Collection, Mapping
from itertools import pairwise
from typing import Any

import numpy as np

from .._errors import ModelMismatch
from .._tensors import Array
from .interface import Adapter, Shapes
from .sklearn_labels import Labels

# For each MLPClassifier, the list of weights that it was last given. A fit from scratch makes a new list.
_loaded_weights: "weakref.WeakKeyDictionary[Any, list[Array]]" = weakref.WeakKeyDictionary()


def _is_a(model: object, module: str, *classes: str) -> bool:
    """Whether it derives from a class of that part of scikit-learn, with one of these names if any."""
    return any(
        base.__module__.startswith(f"sklearn.{module}") and (not classes or base.__name__ in classes)
        for base in type(model).__mro__
    )


def why_refused(model: object) -> str | None:
    """For an object of scikit-learn that no adapter accepts."""
    if _is_a(model, "pipeline"):
        return (
            "a Pipeline fits its preprocessing on each site's own data, so its weights would mean something "
            "else at each site; prepare the features in the same way everywhere, and pass the last step"
        )
    return "of scikit-learn, only linear models and MLPs can be averaged" if _is_a(model, "base") else None


class _Estimator(Adapter):
    def __init__(self, model: Any) -> None:
        super().__init__(model)
        self._labels = Labels.of(model)

    @abstractmethod
    def _weights(self) -> dict[str, Array]:
        """Empty if the estimator is not fitted."""

    @abstractmethod
    def _expected(self, shapes: Shapes) -> Shapes:
        """The shapes for an estimator that is not fitted. Raises LookupError if they cannot be told."""

    @abstractmethod
    def _set_weights(self, weights: Mapping[str, Array]) -> None: ...

    def tensors(self) -> Mapping[str, Any]:
        if not (weights := self._weights()):
            raise ValueError(
                f"this {type(self.model).__name__} is not fitted, so it has no weights; call fit or "
                "partial_fit first, or load the run's model into it"
            )
        return weights

    def statistics(self) -> Collection[str]:
        return ()

    def metadata(self) -> Mapping[str, str]:
        return self._labels.metadata()

    def check(self, metadata: Mapping[str, str]) -> None:
        if self._weights():  # otherwise a load gives it the run's labels
            self._labels.check(metadata)

    def slots(self, shapes: Shapes, metadata: Mapping[str, str]) -> Mapping[str, Any]:
        expected: Shapes = {name: weight.shape for name, weight in self._weights().items()}
        if not expected:
            self._labels, expected = self._from_run(shapes, metadata)
        # These cannot be written, so a load that fails leaves the estimator as it was.
        return {name: np.broadcast_to(np.zeros(()), shape) for name, shape in expected.items()}

    def load(self, arrays: Mapping[str, Any]) -> None:
        old = self._weights()
        if not old:
            self._labels.give_to(self.model)
        new = {name: array.astype(old.get(name, array).dtype, copy=False) for name, array in arrays.items()}
        self._set_weights(old | new)

    def _from_run(self, shapes: Shapes, metadata: Mapping[str, str]) -> tuple[Labels, Shapes]:
        kind, labels = type(self.model).__name__, Labels.read(metadata)
        try:
            expected = self._expected(shapes)
        except LookupError:
            expected = {}
        if not expected or any(name not in shapes for name in expected):
            raise ModelMismatch(
                f"this {kind} is not fitted, and the model does not have all its weights; use the kind and "
                "size of estimator that the run began with, and fit it first if some tensors are local"
            )
        if sys.modules["sklearn.base"].is_classifier(self.model) != (labels.classes is not None):
            has = "does not say which classes it has" if labels.classes is None else "is a classifier"
            raise ModelMismatch(f"the model {has}; start the run from a fitted {kind}")
        return labels, expected


class LinearEstimator(_Estimator):
    @staticmethod
    def accepts(model: object) -> bool:
        others = "RANSACRegressor", "SGDOneClassSVM"  # which have no coef_, and no intercept_
        return _is_a(model, "linear_model") and not _is_a(model, "linear_model", *others)

    def _weights(self) -> dict[str, Array]:
        if (coef := getattr(self.model, "coef_", None)) is None:
            return {}
        coef = coef.toarray() if hasattr(coef, "toarray") else coef  # after sparsify()
        return {"coef_": coef, "intercept_": np.asarray(self.model.intercept_, coef.dtype)}

    def _expected(self, shapes: Shapes) -> Shapes:
        return {name: shapes[name] for name in ("coef_", "intercept_")} if shapes["coef_"] else {}

    def _set_weights(self, weights: Mapping[str, Array]) -> None:
        model, coef, intercept = self.model, weights["coef_"], weights["intercept_"]
        model.coef_, model.intercept_, model.n_features_in_ = coef, intercept[()], coef.shape[-1]
        if hasattr(model, "warm_start"):
            model.warm_start = True  # or else fit() would discard these weights
        if getattr(model, "average", False):  # averaged SGD continues from these, not from coef_
            flat = coef[0] if coef.shape[:-1] == (1,) else coef
            model._standard_coef, model._standard_intercept = flat.copy(), intercept.copy()
            has_begun = getattr(model, "t_", 1) > model.average  # the running mean must start from zero
            model._average_coef, model._average_intercept = flat * has_begun, intercept * has_begun
        if _is_a(model, "linear_model", "_GeneralizedLinearRegressor"):
            model._base_loss = model._get_loss()
        if _is_a(model, "linear_model", "HuberRegressor") and not hasattr(model, "scale_"):
            model.scale_ = 1.0


class MLPEstimator(_Estimator):
    """MLPClassifier and MLPRegressor."""

    @staticmethod
    def accepts(model: object) -> bool:
        return _is_a(model, "neural_network", "MLPClassifier", "MLPRegressor")

    def tensors(self) -> Mapping[str, Any]:
        model = self.model
        if model in _loaded_weights and not model.warm_start and _loaded_weights[model] is not model.coefs_:
            raise ValueError(
                "fit() discarded the weights that were loaded, and began again from random ones; make the "
                "MLPClassifier with warm_start=True, or train it with partial_fit"
            )
        return super().tensors()

    def _weights(self) -> dict[str, Array]:
        return {
            f"{kind}.{layer}": array
            for kind in ("coefs_", "intercepts_")
            for layer, array in enumerate(getattr(self.model, kind, ()))
        }

    def _expected(self, shapes: Shapes) -> Shapes:
        hidden = np.ravel(self.model.hidden_layer_sizes).tolist()
        if f"coefs_.{len(hidden) + 1}" in shapes:
            return {}
        units = [shapes["coefs_.0"][0], *hidden, shapes[f"coefs_.{len(hidden)}"][1]]
        coefs: Shapes = {f"coefs_.{layer}": pair for layer, pair in enumerate(pairwise(units))}
        return {**coefs, **{f"intercepts_.{layer}": (size,) for layer, size in enumerate(units[1:])}}

    def _set_weights(self, weights: Mapping[str, Array]) -> None:
        model, layers = self.model, range(len(weights) // 2)
        coefs = [weights[f"coefs_.{layer}"] for layer in layers]
        if not hasattr(model, "coefs_"):
            units = [len(coefs[0]), *(coef.shape[1] for coef in coefs)]
            model.n_features_in_ = units[0]
            model._random_state = sys.modules["sklearn.utils"].check_random_state(model.random_state)
            model._initialize(np.empty((0, units[-1])), units, coefs[0].dtype)
        model.coefs_, model.intercepts_ = coefs, [weights[f"intercepts_.{layer}"] for layer in layers]
        self._forget_best()
        # With warm_start, a classifier's partial_fit would refuse every batch that lacks a class.
        if self._labels.classes is None:
            model.warm_start = True
        else:
            _loaded_weights[model] = coefs

    def _forget_best(self) -> None:
        """Otherwise early stopping would go back to the weights of an earlier round."""
        model = self.model
        model._best_coefs = [coef.copy() for coef in model.coefs_]
        model._best_intercepts = [intercept.copy() for intercept in model.intercepts_]
        model._no_improvement_count = 0
        if model.early_stopping:
            model.best_validation_score_ = -np.inf
        else:
            model.best_loss_ = np.inf
