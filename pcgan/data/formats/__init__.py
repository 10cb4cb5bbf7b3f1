"""File formats. A new one is a subclass of a class in `base`, listed in `FORMATS`."""

from pcgan.data.formats import csv, hdf5, npy, npz, parquet, root
from pcgan.data.formats.base import SampleFile

FORMATS: tuple[type[SampleFile], ...] = (
    npy.NpyFile,
    npz.NpzFile,
    hdf5.Hdf5File,
    hdf5.NetcdfFile,
    csv.CsvFile,
    parquet.ParquetFile,
    root.RootFile,
)
