from double_cuda import *  # noqa: F403
