"""Flat trees in ROOT files, read in batches by uproot."""

from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from importlib.util import find_spec
from typing import Any

import numpy as np

from pcgan.data.formats.base import TableFile
from pcgan.errors import InputError, format_error

_FRAMES_PER_READ = 8


class RootFile(TableFile):
    suffixes = (".root",)
    is_archive = True
    is_writable = False

    def read_column_names(self) -> list[str]:
        with self._open_tree() as tree:
            return list(tree.keys())

    def read_frames(self, columns: Sequence[str], row_count: int) -> Iterator[Any]:
        import pandas as pd

        with self._open_tree() as tree:
            # Many frames per read, since each read decompresses the baskets that it overlaps.
            step = _FRAMES_PER_READ * row_count
            for start in range(0, tree.num_entries, step):
                entries = {"entry_start": start, "entry_stop": start + step}
                arrays = {x: self._to_numpy(x, tree[x].array(**entries)) for x in columns}
                frame = pd.DataFrame(arrays, copy=False)
                yield from (frame[i : i + row_count] for i in range(0, len(frame), row_count))

    def _to_numpy(self, name: str, array: Any) -> Any:
        if array.ndim != 1 or array.fields:
            raise InputError(
                f"branch {name!r} of {self.source} has several values per entry; "
                "select flat branches with --columns or --exclude-columns"
            )
        return np.asarray(array)

    @contextmanager
    def _open_tree(self) -> Iterator[Any]:
        if not find_spec("uproot"):
            raise InputError(f"reading {self.path} needs uproot; run pip install 'pcgan[root]'")
        import uproot

        try:
            # An open file, since uproot would take a colon or `://` in a path for its own syntax.
            with self.path.open("rb") as stream, uproot.open(stream, array_cache=None) as file:
                classes = ["TTree", "TNtuple*", "ROOT::RNTuple"]
                names = file.keys(filter_classname=classes, cycle=False)
                yield file[self.select_array((self.array_name or "").lstrip("/"), names)]
        except InputError:
            raise
        except Exception as error:  # uproot and its decompressors raise many types
            raise InputError(
                f"{self.path} is corrupt or is not ROOT ({format_error(error)[:200]}); "
                "save it again"
            ) from error
