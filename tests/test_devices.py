"""Choosing a device, with stand-ins for hardware that may not be here."""

from types import SimpleNamespace

import pytest
import torch

from xlnet_retrieval import ConfigError, Encoder, devices
from xlnet_retrieval.devices import (
    CPU,
    choose_devices,
    has_fast_bf16,
    is_out_of_memory,
    without_cudnn_attention,
)


@pytest.mark.parametrize(
    ("error", "expected"),
    [
        (torch.OutOfMemoryError(), True),
        (MemoryError(), True),
        (RuntimeError("MPS backend out of memory (MPS allocated: 9 GB)"), True),
        (RuntimeError("DefaultCPUAllocator: can't allocate memory: you tried to allocate"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_ALLOC_FAILED when calling cublasCreate"), True),
        (RuntimeError("cuDNN error: CUDNN_STATUS_INTERNAL_ERROR_DEVICE_ALLOCATION_FAILED"), True),
        (RuntimeError("CUDA error: CUBLAS_STATUS_EXECUTION_FAILED"), False),
        (ValueError("the title is 'out of memory'"), False),
    ],
)
def test_a_failed_allocation_is_told_from_other_errors(error, expected):
    assert is_out_of_memory(error) == expected


@pytest.mark.parametrize(("capability", "expected"), [((7, 5), False), ((8, 0), True)])
def test_bf16_is_fast_on_cards_since_ampere(monkeypatch, capability, expected):
    monkeypatch.setattr(torch.cuda, "get_device_capability", lambda device: capability)

    assert has_fast_bf16(torch.device("cuda:0")) == expected


@pytest.fixture
def cards(monkeypatch):
    """The compute capabilities of a stand-in machine's cards."""
    found = []
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "device_count", lambda: len(found))
    monkeypatch.setattr(torch.cuda, "get_device_capability", found.__getitem__)
    monkeypatch.setattr(torch.cuda, "get_arch_list", lambda: ["sm_75", "sm_80", "compute_100"])
    monkeypatch.setattr(torch.backends.mps, "is_available", lambda: False)
    return found


def test_cards_without_kernels_are_left_out(cards, caplog):
    cards += [(6, 1), (7, 0), (7, 5), (8, 9), (9, 0), (12, 0)]

    for name in ("auto", "cuda"):
        assert [device.index for device in choose_devices(name)] == [2, 3, 5]
    assert "no kernels for cuda:0, cuda:1, cuda:4" in caplog.text


def test_with_no_usable_card_only_auto_takes_the_cpu(cards):
    cards.append((6, 1))

    assert choose_devices("auto") == [CPU]
    for name in ("cuda", "cuda:0"):
        with pytest.raises(ConfigError, match="no kernels for cuda:0"):
            choose_devices(name)


@pytest.mark.parametrize(
    ("libraries", "driver", "visible", "expected"),
    [
        (["libtorch_cpu.so", "libtorch_cuda.so"], "nvidiactl", "0", True),
        (["libtorch_cpu.so", "libtorch_hip.so"], "kfd", "0", True),
        ([], "dxg", "0", True),
        (["libtorch_cpu.so", "libtorch_cuda.so"], "nvme0", "0", False),
        (["libtorch_cpu.so", "libtorch_cuda.so"], "nvidiactl", "", False),
        (["libtorch_cpu.so"], "nvidiactl", "0", False),
    ],
)
def test_torch_is_asked_only_where_it_may_find_a_gpu(
    tmp_path, monkeypatch, libraries, driver, visible, expected
):
    (tmp_path / "lib").mkdir()
    for name in (driver, *(f"lib/{library}" for library in libraries)):
        (tmp_path / name).touch()
    spec = SimpleNamespace(origin=tmp_path / "__init__.py")
    monkeypatch.setattr(devices, "sys", SimpleNamespace(platform="linux", modules={}))
    monkeypatch.setattr(devices, "find_spec", lambda name: spec)
    monkeypatch.setattr(devices, "_DEVICE_FOLDER", tmp_path)
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)

    assert devices._may_have_gpu() == expected


def test_encoding_never_offers_cudnn_attention(tiny_folder, monkeypatch):
    attend, offered = torch.nn.functional.scaled_dot_product_attention, set()

    def watched(*args, **options):
        offered.add(torch.backends.cuda.cudnn_sdp_enabled())
        return attend(*args, **options)

    monkeypatch.setattr(torch.nn.functional, "scaled_dot_product_attention", watched)
    Encoder.load(tiny_folder, precision="bf16").embed("red kite")

    assert offered == {False}
    assert torch.backends.cuda.cudnn_sdp_enabled()


def test_cudnn_attention_stays_off_until_the_last_thread_is_done():
    first, second = without_cudnn_attention(), without_cudnn_attention()
    first.__enter__()
    second.__enter__()

    first.__exit__(None, None, None)
    meanwhile = torch.backends.cuda.cudnn_sdp_enabled()
    second.__exit__(None, None, None)

    assert (meanwhile, torch.backends.cuda.cudnn_sdp_enabled()) == (False, True)
