import numpy as np
import pytest
import torch
from support import spec_for, train
from threadpoolctl import threadpool_info, threadpool_limits

from freshper.config.resolve import resolve
from freshper.errors import UserError
from freshper.policy import kernels
from freshper.policy.kernels import choose_blas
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
    choose_blas(resolve("frozenlake"))


def assert_products_are_those_of_float64(rows, width, outputs):
    torch.manual_seed(0)
    narrow = [(torch.randn(shape) / 2).requires_grad_() for shape in [(rows, width), (outputs, width)]]
    wide = [part.detach().double().requires_grad_() for part in narrow]
    outputs = [torch.nn.functional.linear(*parts) for parts in (narrow, wide)]
    for output in outputs:
        output.sin().sum().backward()
    for ours, exact in [outputs, *((a.grad, b.grad) for a, b in zip(narrow, wide, strict=True))]:
        torch.testing.assert_close(ours, exact.float(), atol=2e-4, rtol=0)


def test_numpys_products_and_their_gradients_are_those_of_float64(products):
    choose_blas(resolve("frozenlake", overrides={"blas": "numpy"}))
    assert_products_are_those_of_float64(40, 64, 48)
    assert len(products) == 3  # one forward and two backward, and none in float64


@pytest.mark.skipif(not torch.backends.mkldnn.is_available(), reason="this torch has no oneDNN")
@pytest.mark.parametrize(
    ("processor", "rows", "calls"), [("AMD", 300, 3), ("AMD", 3, 2), ("AMD", 1, 2), ("Intel", 300, 0)]
)
def test_onednn_makes_the_large_products_on_amds_processors(products, monkeypatch, processor, rows, calls):
    real = kernels._onednn_product
    monkeypatch.setattr(kernels, "cpu_name", lambda: processor)
    monkeypatch.setattr(kernels, "_onednn_product", lambda *pair: products.append(pair) or real(*pair))
    choose_blas(resolve("frozenlake", scale="small"))
    assert_products_are_those_of_float64(rows, 256, 320)
    assert len(products) == calls


def test_numpy_multiplies_in_one_thread(products, monkeypatch):
    def count_threads(*_, **__):
        products.append({pool["num_threads"] for pool in threadpool_info() if pool["user_api"] == "blas"})

    monkeypatch.setattr(np, "matmul", count_threads)
    choose_blas(resolve("frozenlake", overrides={"blas": "numpy"}))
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
