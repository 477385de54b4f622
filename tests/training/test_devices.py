import pytest
import torch
from support import command

from freshper.engines.requirements import claim_device
from freshper.errors import UserError

without_a_gpu = pytest.mark.skipif(torch.cuda.is_available(), reason="torch can use a GPU here")


@pytest.mark.slow
@without_a_gpu
def test_a_paper_run_without_a_usable_gpu_stops_before_it_fetches_anything(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    words = ("train", "--env", "nq_search", "--scale", "paper", "--out", tmp_path)
    printed = command("freshper", *words, ok=False)
    assert "torch cannot use a GPU here" in printed and "device=cpu" in printed and "Traceback" not in printed
    assert "GPU" in (tmp_path / "error.txt").read_text()


def test_an_old_driver_is_named_as_the_cause(monkeypatch, caplog):
    def too_old(*_, **__):
        raise RuntimeError(
            "The NVIDIA driver on your system is too old (found version 12040).\nPlease update"
        )

    monkeypatch.setattr(torch.version, "cuda", "13.0")
    monkeypatch.setattr(torch, "ones", too_old)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "0")
    with pytest.raises(
        UserError, match=r"too old \(found version 12040\)\. This torch is built for CUDA 13.0"
    ):
        claim_device("cuda")
    claim_device("auto")
    assert "trains on the CPU: The NVIDIA driver" in caplog.text


@pytest.mark.slow
def test_widened_bfloat16_products_and_their_gradients_are_the_exact_ones_rounded():
    script = """
import torch
from freshper.policy.kernels import multiply_in_float32
multiply_in_float32()
torch.manual_seed(0)
narrow = [torch.randn(shape).bfloat16().requires_grad_() for shape in [(40, 64), (48, 64), (48,)]]
wide = [part.detach().double().requires_grad_() for part in narrow]
outputs = [torch.nn.functional.linear(*parts) for parts in (narrow, wide)]
for output in outputs:
    output.sum().backward()
for ours, exact in [outputs, *((a.grad, b.grad) for a, b in zip(narrow, wide))]:
    torch.testing.assert_close(ours, exact.bfloat16())
print("equal")
"""
    assert command("python", "-c", script) == "equal\n"
