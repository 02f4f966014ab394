"""What llama.cpp is asked to do with GPUs, and what is made of its answer. It computes on the CPU here."""

import llama_cpp
import pytest

from edge_runner import InputError
from edge_runner.runtimes import libmtmd
from edge_runner.runtimes.shortfalls import describe_shortfalls
from tests.runner.test_llama_runtime import runtime_of


@pytest.fixture
def offloaded(gguf_twin, monkeypatch):
    folder = gguf_twin("lfm2_vl")
    monkeypatch.setattr(llama_cpp, "llama_supports_gpu_offload", lambda: True)
    return lambda device="cuda": runtime_of(folder, device)


@pytest.mark.parametrize(("device", "main_gpu"), [("cuda", 0), ("cpu", -1)])
def test_the_model_is_on_one_gpu_or_none(offloaded, monkeypatch, device, main_gpu):
    load, asked = llama_cpp.llama_model_load_from_file, []
    monkeypatch.setattr(llama_cpp, "llama_model_load_from_file", lambda *a: asked.append(a[1]) or load(*a))
    offloaded(device).close()
    assert [(item.split_mode, item.main_gpu) for item in asked] == [
        (llama_cpp.LLAMA_SPLIT_MODE_NONE, main_gpu)
    ]


def test_what_the_projector_leaves_to_the_cpu_is_told_or_refused(offloaded, monkeypatch):
    encode = libmtmd.mtmd.mtmd_encode_chunk

    def describe(*operators):
        def warn_and_encode(*arguments):
            # The second row is of another warning, after which attention stays on the GPU.
            rows = ["warmup: WARNING: the mmproj graph uses unsupported operators by the backend\n"]
            rows += ["warmup:   src0: type = f32, ne = [1 2 3 4], nb = [1 2 3 4]\n"]
            for row in [
                *rows,
                *(f"warmup: {name:>16}: type = f32, ne = [9 9 768 1]\n" for name in operators),
            ]:
                libmtmd._read_log(3, row.encode(), None)
            return encode(*arguments)

        monkeypatch.setattr(libmtmd.mtmd, "mtmd_encode_chunk", warn_and_encode)
        with offloaded() as runtime:
            return runtime.describe()

    with pytest.raises(InputError, match=r"projector on the CPU \(MUL_MAT\)"):
        describe("UPSCALE", "MUL_MAT")
    (warning,) = describe_shortfalls("f32", describe("UPSCALE", "UPSCALE"))
    assert "projector's UPSCALE on the CPU" in warning
    assert describe()["projector_on_cpu"] == []
