"""Compiles every CUDA kernel of some models with NVRTC. It fails on an error or a spilled register.

It needs a CUDA toolkit and the build of `./run test-gpu`, but no GPU. The benchmark plans each model for a
stand-in of an A100, whose compiler only writes the kernels' text to a folder.
"""

import argparse
import ctypes
import os
import re
import subprocess
import sys
import tempfile
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

BUILD = Path(__file__).parents[1] / "build"


def sources_of(model: str, options: list[str]) -> set[str]:
    with tempfile.TemporaryDirectory() as folder:
        doubles = BUILD / "cuda_double"
        variables = {
            "LD_LIBRARY_PATH": f"{doubles / 'driver'}:{doubles / 'compiler'}",
            "CUDA_DOUBLE_SOURCES": folder,
            "CUDA_DOUBLE_MEMORY": str(40 << 30),
            "XDG_CACHE_HOME": folder,
        }
        command = [str(BUILD / "lossland-bench"), "--device", "cuda", "--seconds", "0", "--models", model]
        subprocess.run(command + options, env=os.environ | variables, check=True, stdout=subprocess.DEVNULL)
        return {file.read_text() for file in Path(folder).glob("*.cu")}


def compiled(nvrtc: ctypes.CDLL, source: str, architecture: str) -> tuple[int, int]:
    """The kernel's registers, and the bytes that it spills."""
    program, size = ctypes.c_void_p(), ctypes.c_size_t()
    options = [
        f"--gpu-architecture={architecture}".encode(),
        b"--fmad=false",
        b"--ptxas-options=-v",
        b"--no-cache",
    ]
    nvrtc.nvrtcCreateProgram(ctypes.byref(program), source.encode(), b"kernel.cu", 0, None, None)
    status = nvrtc.nvrtcCompileProgram(program, len(options), (ctypes.c_char_p * len(options))(*options))
    nvrtc.nvrtcGetProgramLogSize(program, ctypes.byref(size))
    text = ctypes.create_string_buffer(size.value)
    nvrtc.nvrtcGetProgramLog(program, text)
    nvrtc.nvrtcDestroyProgram(ctypes.byref(program))
    log = text.value.decode()
    if status != 0:
        sys.exit(f"{source}\n{log}")
    registers, spills = re.findall(r"Used (\d+) registers", log), re.findall(r"(\d+) bytes spill stores", log)
    return int(registers[0]), sum(map(int, spills))


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__, epilog="Other options go to lossland-bench.")
    parser.add_argument("--models", nargs="+", default=["lenet", "resnet20", "gpt2-small"])
    parser.add_argument("--architectures", nargs="+", default=["sm_80", "sm_90"])
    given, options = parser.parse_known_args()
    nvrtc = ctypes.CDLL(str(Path(os.environ.get("CUDA_HOME", "/usr/local/cuda"), "lib64/libnvrtc.so")))
    seen: set[str] = set()
    spilling = 0
    print(f"{'model':32} {'target':7} {'new kernels':>11} {'most registers':>15} {'that spill':>11}")
    for model in given.models:
        sources = sorted(sources_of(model, options) - seen)
        seen.update(sources)
        for target in given.architectures:
            with ThreadPoolExecutor(os.cpu_count()) as pool:
                found = [*pool.map(compiled, [nvrtc] * len(sources), sources, [target] * len(sources))]
            most, count = max((r for r, _ in found), default=0), sum(spills > 0 for _, spills in found)
            print(f"{Path(model).name:32} {target:7} {len(found):11} {most:15} {count:11}", flush=True)
            spilling += count
    return 1 if spilling or not seen else 0


if __name__ == "__main__":
    sys.exit(main())
