import torch

from rkd.teachers.arithmetic import quick_arithmetic


def test_products_keep_float32_precision_and_the_callers_setting_comes_back():
    rows = torch.randn(256, 256, generator=torch.Generator().manual_seed(0))
    before = torch.backends.mkldnn.matmul.fp32_precision
    with quick_arithmetic(steady_shapes=True):
        product = rows @ rows
    assert (product - rows.double() @ rows.double()).abs().max() < 1e-3  # bfloat16 gives 0.1
    assert torch.backends.mkldnn.matmul.fp32_precision == before
