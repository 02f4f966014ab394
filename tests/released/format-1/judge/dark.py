import numpy as np


def score(image, text):
    return 100 - np.asarray(image).mean() / 2.55
