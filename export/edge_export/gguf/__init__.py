"""GGUF builds, made with llama.cpp's own converter and quantizer."""
