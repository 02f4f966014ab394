from double_settings import MAJOR

if MAJOR == 8:
    raise ImportError("JetPack 6.0's cuda-python has only cuda.cudart")
