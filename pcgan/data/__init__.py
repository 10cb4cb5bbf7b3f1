"""Data sets: in memory, in files, and the synthetic waves."""

from pcgan.data.columns import ColumnFormat, to_dataframe
from pcgan.data.dataset import Dataset, as_dataset
from pcgan.data.files import read, read_condition, write
from pcgan.data.kinds import Kind
from pcgan.data.synthetic import waves

__all__ = [
    "ColumnFormat",
    "Dataset",
    "Kind",
    "as_dataset",
    "read",
    "read_condition",
    "to_dataframe",
    "waves",
    "write",
]
