"""Labelled photographs with exactly one person, from any of the usual layouts."""

from edge_runner.datasets.selection import Dataset, DatasetInfo, Sample, Skipped, load_datasets

__all__ = ["Dataset", "DatasetInfo", "Sample", "Skipped", "load_datasets"]
