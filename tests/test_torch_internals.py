"""One test for each private call of torch's that the library makes."""

from pathlib import Path

import pytest
import torch

from qe_mtl_nb.modeling.torch_internals import cpu_has_bfloat16, int8_linear, onednn_linear, pack_int8_weight, step_if

x86 = pytest.mark.skipif(not torch.backends.cpu.get_cpu_capability().startswith("AVX"), reason="needs an x86 CPU")


@x86
def test_onednns_product_is_a_linear_layers():
    inputs, layer = torch.randn(1, 5, 16), torch.nn.Linear(16, 8).requires_grad_(False)
    torch.testing.assert_close(onednn_linear(inputs, layer.weight, layer.bias), layer(inputs))


@x86
def test_the_int8_product_is_exact_on_integers():
    inputs, weight, scales = torch.randint(256, (1, 5, 16)), torch.randint(-63, 64, (8, 16)), torch.rand(8)
    found = int8_linear(inputs.to(torch.uint8), pack_int8_weight(weight.to(torch.int8)), scales)
    torch.testing.assert_close(found, ((inputs - 128) @ weight.T) * scales)


@pytest.mark.skipif(not Path("/proc/cpuinfo").exists(), reason="reads /proc")
def test_bfloat16_is_reported_as_the_processor_reports_it():
    assert cpu_has_bfloat16() == ("avx512_bf16" in Path("/proc/cpuinfo").read_text())


@pytest.mark.parametrize("device", ["cpu", "cuda", "mps"])
def test_a_step_is_taken_or_skipped(device):
    if not getattr(torch, device).is_available():
        pytest.skip(f"needs {device}")
    weight = torch.ones(1, requires_grad=True, device=device)
    weight.grad = torch.ones_like(weight)
    optimizer = torch.optim.AdamW([weight], lr=0.5, weight_decay=0, fused=True)
    for condition, expected in [(False, 1), (True, 0.5), (False, 0.5)]:
        step_if(torch.tensor(condition, device=device), optimizer)
        assert weight.item() == pytest.approx(expected)
