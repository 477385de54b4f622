import numpy as np
import pytest
import torch
from support import spec_for, train
from threadpoolctl import threadpool_info, threadpool_limits

from freshper.errors import UserError
from freshper.policy.blas import choose_blas
from freshper.runs.folder import RunFolder


@pytest.fixture
def products(monkeypatch):
    """The shapes that NumPy was asked to multiply."""
    seen, real = [], np.matmul

    def noted(left, right, **options):
        seen.append((left.shape, right.shape))
        return real(left, right, **options)

    monkeypatch.setattr(np, "matmul", noted)
    yield seen
    choose_blas("torch")


def test_numpys_products_and_their_gradients_are_those_of_float64(products):
    choose_blas("numpy")
    torch.manual_seed(0)
    narrow = [torch.randn(shape, requires_grad=True) for shape in [(40, 64), (48, 64)]]
    wide = [part.detach().double().requires_grad_() for part in narrow]
    outputs = [torch.nn.functional.linear(*parts) for parts in (narrow, wide)]
    for output in outputs:
        output.sin().sum().backward()
    for ours, exact in [outputs, *((a.grad, b.grad) for a, b in zip(narrow, wide, strict=True))]:
        torch.testing.assert_close(ours, exact.float(), atol=2e-4, rtol=0)
    assert len(products) == 3  # one forward and two backward, and none in float64


def test_numpy_multiplies_in_one_thread(products, monkeypatch):
    def count_threads(*_, **__):
        products.append({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})

    monkeypatch.setattr(np, "matmul", count_threads)
    choose_blas("numpy")
    with threadpool_limits(2, "blas"):
        torch.ones(2, 2) @ torch.ones(2, 2)
    assert products == [{1}]


@pytest.mark.parametrize("threads", [None, 2])
def test_numpy_beside_more_of_torchs_threads_is_refused(text_model, threads):
    with pytest.raises(UserError, match="blas=numpy needs threads=1"):
        spec_for(text_model, blas="NumPy", threads=threads)


def test_a_run_differs_only_by_rounding_and_the_next_run_is_torchs_again(tmp_path, text_model, products):
    def last_row(blas):
        products.clear()
        folder = train(tmp_path / blas, spec_for(text_model, iterations=1, blas=blas))
        return RunFolder(folder).metrics()[-1], len(products)

    (ours, by_numpy), (plain, by_torch) = last_row("numpy"), last_row("torch")
    assert by_numpy > 0 == by_torch
    assert ours["tokens"] == plain["tokens"]
    assert ours["grad_norm"] == pytest.approx(plain["grad_norm"], rel=1e-4) != 0
