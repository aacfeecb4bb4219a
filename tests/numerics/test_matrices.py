"""Compact matrices against NumPy on whole ones."""

import numpy as np
import pytest

from bayesmodels.numerics import DENSE, DIAGONAL


@pytest.mark.parametrize("matrices", [DENSE, DIAGONAL], ids=["dense", "diagonal"])
def test_every_operation_is_that_of_the_whole_matrix(matrices):
    rng = np.random.default_rng(0)
    roots = rng.normal(size=(2, 5, 3, 6))
    first, second = matrices.from_dense(roots @ roots.mT)
    A, B, x = matrices.dense(first), matrices.dense(second), rng.normal(size=(5, 3, 4))
    kept = np.array([True, False, True])
    eigenvalues, rotation = matrices.diagonalise(first)
    compact = {
        "product": (matrices.transpose(matrices.product(first, second)), (A @ B).mT),
        "sandwich": (matrices.sandwich(first, second), A @ B @ A.mT),
        "inverse": (matrices.inverse(first), np.linalg.inv(A)),
        "root": (matrices.root(first), np.linalg.cholesky(A)),
        "whitener": (matrices.whitener(first), np.linalg.inv(np.linalg.cholesky(A))),
        "restrict": (matrices.restrict(first, kept), A[:, kept][:, :, kept]),
        "rotation": (matrices.sandwich(rotation, first), eigenvalues[..., None] * np.eye(3)),
    }
    for name, (found, expected) in compact.items():
        np.testing.assert_allclose(matrices.dense(found), expected, atol=1e-11, err_msg=name)
    np.testing.assert_allclose(matrices.apply(first, x), A @ x)
    np.testing.assert_allclose(matrices.log_det(matrices.whitener(first)), np.linalg.slogdet(A)[1])
    form = matrices.quadratic_coefficients(first)[:, None] @ matrices.quadratic_terms(x)
    np.testing.assert_allclose(form[:, 0], np.einsum("sdn,sde,sen->sn", x, A, x))
