import pickle
import shutil
import warnings

import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.cluster import KMeans
from sklearn.compose import make_column_transformer
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV, cross_val_score
from sklearn.pipeline import make_pipeline
from sklearn.utils import estimator_checks
from tiny_models import write_xlnet

from xlnet_retrieval import Encoder, InputError, ModelError
from xlnet_retrieval.integrations.sklearn import XLNetVectorizer
from xlnet_retrieval.model import builtin

# The classes differ only after a long common opening.
TEXTS = [f"{'the harbour wall ' * 40}{f'{word} ' * n}" for n in (30, 40, 50) for word in "ax"]
LABELS = [0, 1] * 3


@pytest.fixture
def vectorizer(ranking_folder):
    return XLNetVectorizer(str(ranking_folder), device="cpu")


class OnNumbers(XLNetVectorizer):
    """scikit-learn's checks skip whatever takes text, so this spells out each row of numbers."""

    def transform(self, X):
        return super().transform([" ".join(map(str, row)) for row in np.asarray(X).tolist()])


@pytest.mark.parametrize(
    "name",
    [
        "estimator_cloneable",
        "estimator_repr",
        "estimator_tags_renamed",
        "valid_tag_types",
        "mixin_order",
        "no_attributes_set_in_init",
        "parameters_default_constructible",
        "do_not_raise_errors_in_init_or_set_params",
        "get_params_invariance",
        "set_params",
        "estimators_overwrite_params",
        "dont_overwrite_parameters",
        "estimators_fit_returns_self",
        "fit_score_takes_y",
        "fit_check_is_fitted",
        "fit_idempotent",
        "dict_unchanged",
        "estimators_pickle",
        "pipeline_consistency",
        "transformers_unfitted_stateless",
        "methods_subset_invariance",
        "methods_sample_order_invariance",
    ],
)
def test_scikit_learns_own_checks(name, vectorizer, monkeypatch):
    # They allow 1e-7 or less, and in float32 a batch's shape moves a vector by more.
    for compare in ("assert_allclose", "assert_allclose_dense_sparse"):
        close = lambda a, b, *_, **__: np.testing.assert_allclose(a, b, atol=1e-5)  # noqa: E731
        monkeypatch.setattr(estimator_checks, compare, close)

    getattr(estimator_checks, f"check_{name}")("OnNumbers", OnNumbers(**vectorizer.get_params()))


@pytest.mark.parametrize(
    "form",
    [
        list,
        iter,
        np.array,
        pd.Series,
        lambda texts: pd.Series(texts, dtype="string", index=[9, 4, 4]),
        lambda texts: pd.DataFrame({"body": texts}),
        lambda texts: [[text] for text in texts],
    ],
)
def test_every_form_of_input_gives_the_encoders_vectors(form, vectorizer, ranking_encoder):
    vectors = vectorizer.fit_transform(form(["red kite", None, TEXTS[0]]))

    assert vectors.dtype == np.float32
    np.testing.assert_allclose(
        vectors, ranking_encoder.embed(["red kite", "", TEXTS[0]]), atol=1e-6
    )


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ("red kite", "X is str; give a list"),
        (pd.DataFrame({"a": ["x"], "b": ["y"]}), r"shape \(1, 2\)"),
        ({"id": "red kite"}, "X is dict"),
        (["kite", 7], "text 1 is int"),
    ],
)
def test_what_is_not_text_is_refused(vectorizer, given, message):
    with pytest.raises(InputError, match=message):
        vectorizer.transform(given)


def test_columns_are_named_in_a_table(vectorizer):
    frame = pd.DataFrame({"body": TEXTS[:2], "year": [1990, 2020]}, index=["p", "q"])
    columns = make_column_transformer((vectorizer, "body"), remainder="passthrough")

    table = columns.set_output(transform="pandas").fit_transform(frame)

    assert list(table.columns) == [f"xlnetvectorizer__xlnet{n}" for n in range(32)] + [
        "remainder__year"
    ]
    assert list(table.index) == ["p", "q"]


def test_long_texts_are_classified_and_clustered_by_their_ends(vectorizer, monkeypatch):
    vectorizer.fit()
    monkeypatch.setattr(Encoder, "load", None)  # no clone loads the model again
    pipeline = make_pipeline(vectorizer, LogisticRegression())

    with warnings.catch_warnings(action="error", category=FutureWarning):
        search = GridSearchCV(pipeline, {"logisticregression__C": [1, 10]}, cv=3).fit(TEXTS, LABELS)
    clusters = make_pipeline(clone(vectorizer), KMeans(2, random_state=0)).fit_predict(TEXTS)

    assert search.best_score_ == 1
    assert list(clusters ^ clusters[0]) == LABELS


def test_it_runs_in_other_processes(vectorizer):
    pipeline = make_pipeline(vectorizer, LogisticRegression())

    scores = cross_val_score(pipeline, TEXTS, LABELS, cv=[([0, 1, 2, 3], [4, 5])], n_jobs=2)

    assert list(scores) == [1]


def test_a_saved_one_keeps_its_model_or_says_so(ranking_folder, tmp_path, monkeypatch):
    first = shutil.copytree(ranking_folder, tmp_path / "first")
    monkeypatch.setattr(builtin, "DEFAULT_MODEL", str(first))
    fitted = XLNetVectorizer(device="cpu").fit()
    vectors, saved = fitted.transform(["kite"]), pickle.dumps(fitted)

    monkeypatch.setattr(builtin, "DEFAULT_MODEL", "a later release's")
    np.testing.assert_array_equal(pickle.loads(saved).transform(["kite"]), vectors)
    assert len(saved) < 2000

    write_xlnet(first, seed=1)
    with pytest.raises(ModelError, match="Fit it again"):
        pickle.loads(saved).transform(["kite"])
