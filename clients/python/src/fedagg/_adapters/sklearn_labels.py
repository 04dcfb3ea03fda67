"""What the rows and columns of an estimator's weights stand for. Sites that disagree must not be averaged."""

import json
import sys
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
import xxhash

from .._errors import ModelMismatch
from .interface import KEPT_PREFIX

_KEY = KEPT_PREFIX + "sklearn"
_LONGEST_SHOWN = 200  # characters of a list of classes
_LONGEST_FEATURES = 1 << 18  # characters of the features' names; beyond it, only their digest is stored


def _digest(text: str) -> str:
    return xxhash.xxh3_128_hexdigest(text.encode())


def _shown(classes: list[Any] | None) -> str:
    """Labels read as 1.0 at one site and as 1 at another are the same."""
    if classes is None:
        return "no classes"
    plain = [int(each) if isinstance(each, float) and each.is_integer() else each for each in classes]
    text = json.dumps(plain, separators=(",", ":"))
    return "the classes " + (text if len(text) <= _LONGEST_SHOWN else f"{text[:40]}...{_digest(text)}")


@dataclass(frozen=True)
class Labels:
    classes: list[Any] | None = None
    is_multilabel: bool = False
    features: list[str] | None = None
    features_digest: str | None = None

    @classmethod
    def of(cls, estimator: Any) -> "Labels":
        classes = getattr(estimator, "classes_", None)
        kind = getattr(getattr(estimator, "_label_binarizer", None), "y_type_", "")
        features = [str(name) for name in getattr(estimator, "feature_names_in_", ())]
        text = json.dumps(features)
        return cls(
            None if classes is None else [c.item() if isinstance(c, np.generic) else c for c in classes],
            kind.startswith("multilabel"),
            features if features and len(text) <= _LONGEST_FEATURES else None,
            _digest(text) if features else None,
        )

    @classmethod
    def read(cls, metadata: Mapping[str, str]) -> "Labels":
        try:
            return cls(**json.loads(metadata.get(_KEY, "{}")))
        except (ValueError, TypeError) as error:
            raise ModelMismatch(f"the model's metadata {_KEY!r} cannot be read: {error}") from error

    def metadata(self) -> dict[str, str]:
        return {_KEY: json.dumps(asdict(self))}

    def check(self, metadata: Mapping[str, str]) -> None:
        """A run that did not begin from an estimator has no labels to compare."""
        if _KEY not in metadata:
            return
        run = Labels.read(metadata)
        if _shown(self.classes) != _shown(run.classes):
            raise ModelMismatch(
                f"this estimator has {_shown(self.classes)}, but the run has {_shown(run.classes)}; fit() "
                "takes the classes from this site's data, so if some are missing here, load into a new "
                "estimator of the run's kind and train it with partial_fit"
            )
        if self.features_digest and not run.features_digest:
            raise ModelMismatch(
                "this estimator was fitted on a data frame, but the run's first model has no column names to "
                "compare; start the run from an estimator that was fitted on a data frame, or put the "
                "columns in the agreed order and fit on x.to_numpy()"
            )
        if self.features_digest and self.features_digest != run.features_digest:
            raise ModelMismatch(
                "this estimator's feature_names_in_ differ from those of the run's first model; give every "
                "site the same columns, in the same order"
            )

    def give_to(self, estimator: Any) -> None:
        """Sets what `fit` would have learnt about the labels."""
        if self.features:
            estimator.feature_names_in_ = np.array(self.features, object)
        if self.classes is None:
            return
        estimator.classes_ = np.array(self.classes)
        bases = {base.__name__ for base in type(estimator).__mro__}
        if bases & {"MLPClassifier", "RidgeClassifier", "RidgeClassifierCV"}:
            binarizer = sys.modules["sklearn.preprocessing"].LabelBinarizer(
                neg_label=0 if "MLPClassifier" in bases else -1
            )
            labels = np.eye(len(self.classes), dtype=int) if self.is_multilabel else estimator.classes_
            estimator._label_binarizer = binarizer.fit(labels)
