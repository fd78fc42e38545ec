import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import qe_mtl_nb as qe
from qe_mtl_nb.training.nash import NoAgreement


def residual(gram):
    weights = qe.nash_weights(gram)
    assert (weights > 0).all()
    return np.abs(weights * (gram @ weights) - 1).max()


@given(st.integers(2, 8), st.integers(0, 10_000), st.sampled_from([1, 2, 8, 50]))
def test_the_condition_holds_for_norms_a_million_fold_apart(tasks, seed, rank):
    random = np.random.default_rng(seed)
    gradients = random.normal(size=(rank, tasks))
    if rank <= tasks:
        gradients[0] = 0.1 + np.abs(gradients[0])  # So that some direction helps all.
    gradients *= random.permutation(np.logspace(-3, 3, tasks)) / np.linalg.norm(gradients, axis=0)
    assert residual(gradients.T @ gradients) < 1e-6


@pytest.mark.parametrize("cosine", [1, 0.5, 0, -0.9, -0.99999])
def test_two_tasks_match_the_closed_form(cosine):
    weights = qe.nash_weights([[1, 10 * cosine], [10 * cosine, 100]])
    assert weights == pytest.approx(np.array([1, 0.1]) / np.sqrt(1 + cosine))


def test_tasks_with_no_gradient_sit_out():
    assert qe.nash_weights(np.diag([1, 0, 100])) == pytest.approx([1, 0, 0.1])
    assert qe.nash_weights(np.zeros((2, 2))) == pytest.approx([0, 0])


@pytest.mark.parametrize("gradients", [[[1, -3]], [[1, 0, -1], [0, 1, -1]], [[1, -1, 0], [0, 0, 1]]])
def test_gradients_that_cancel_have_no_agreement(gradients):
    with pytest.raises(NoAgreement):
        qe.nash_weights(np.array(gradients).T @ gradients)


@pytest.mark.parametrize("gram", [[1, 2], [[1, 0]], [[np.nan]], [[-1]], [[1, 0.5], [0, 1]], [[1, 2], [2, 1]]])
def test_what_is_no_gram_matrix(gram):
    with pytest.raises(qe.InputError, match="A Gram matrix is"):
        qe.nash_weights(gram)
