import pytest
import torch

from longplay.common import devices

PYPI_ARCHITECTURES = ["sm_75", "sm_80", "sm_86", "sm_90", "sm_100", "sm_120"]


@pytest.mark.parametrize(
    ("capability", "architectures", "expected"),
    [
        ((6, 1), PYPI_ARCHITECTURES, False),
        ((7, 0), PYPI_ARCHITECTURES, False),
        ((7, 5), PYPI_ARCHITECTURES, True),
        ((8, 9), PYPI_ARCHITECTURES, True),
        ((12, 1), PYPI_ARCHITECTURES, True),
        ((13, 0), PYPI_ARCHITECTURES, False),
        ((13, 0), ["sm_120", "compute_120"], True),
        ((10, 3), ["sm_100a"], False),
        ((10, 3), ["sm_100f"], True),
    ],
)
def test_has_kernels_follows_cuda_compatibility_rules(capability, architectures, expected):
    assert devices.has_kernels(capability, architectures) == expected


@pytest.mark.parametrize(("capability", "expected_type"), [((7, 0), "cpu"), ((9, 0), "cuda")])
def test_select_device_returns_cuda_only_with_kernels(
    capability, expected_type, monkeypatch, caplog
):
    monkeypatch.setattr(devices, "_is_cuda_usable", devices._is_cuda_usable.__wrapped__)
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: 1)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: PYPI_ARCHITECTURES)
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda index: capability)
    assert devices.select_device().type == expected_type
    assert ("compute capability 7.0" in caplog.text) == (expected_type == "cpu")
