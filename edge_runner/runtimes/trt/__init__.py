"""Detectors on TensorRT 8.6, 10 and 11, through the calls that all three have."""
