from double_cuda import *  # noqa: F403
from double_settings import MAJOR

if MAJOR > 10:
    raise ImportError("cuda.cudart went with CUDA 13")
