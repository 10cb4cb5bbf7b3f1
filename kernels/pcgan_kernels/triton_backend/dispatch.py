"""Running a stage with tiles that have been verified, and chosen by timing on the card in use."""

from collections.abc import Callable
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
from triton.testing import do_bench

from pcgan_kernels.triton_backend import launcher
from pcgan_kernels.triton_backend.launcher import Tiles
from pcgan_kernels.triton_backend.tiles import Shape
from pcgan_kernels.triton_backend.verification import Stage, Variant


@dataclass
class Dispatcher:
    """Calls `function(tiles, *arguments)`.

    Args:
        list_tiles: The candidates. If there are several, each is timed on the caller's arguments,
            so `function` must then write only to its results.
    """

    function: Callable[..., Any]
    list_tiles: Callable[[Shape, torch.dtype], list[Tiles]]
    verify: Callable[[Stage, Variant], None]
    selected: dict[tuple[Any, ...], Tiles] = field(default_factory=dict)
    verified: set[tuple[Variant, Tiles]] = field(default_factory=set)

    def __call__(self, variant: tuple[Any, ...], shape: tuple[int, ...], *arguments: Any) -> Any:
        """`variant` and `shape` have the fields of `Variant` and `Shape`; tuples build faster."""
        tiles = self.selected.get((variant, shape))
        if tiles is None:
            tiles = self._select_tiles(Variant(*variant), Shape(*shape), arguments)
        return self.function(tiles, *arguments)

    def _select_tiles(self, variant: Variant, shape: Shape, arguments: tuple[Any, ...]) -> Tiles:
        candidates = self.list_tiles(shape, variant.dtype)
        if launcher.INTERPRETED:
            return candidates[0]
        if variant.device.type != "cuda":
            raise ValueError(
                f"the triton backend runs on a GPU, not on {variant.device}; use backend='auto', "
                "or set TRITON_INTERPRET=1 before Python starts to run it in Triton's interpreter"
            )
        with torch.cuda.device(variant.device):
            if torch.cuda.is_current_stream_capturing():  # nothing can wait for the device
                return self._find_verified(variant, candidates)
            for tiles in candidates:
                if (variant, tiles) not in self.verified:
                    self.verify(partial(self.function, tiles), variant)
                    self.verified.add((variant, tiles))
            fastest = (
                candidates[0] if len(candidates) == 1 else self._find_fastest(candidates, arguments)
            )
        self.selected[variant, shape] = fastest
        return fastest

    def _find_verified(self, variant: Variant, candidates: list[Tiles]) -> Tiles:
        for tiles in candidates:
            if (variant, tiles) in self.verified:
                return tiles
        raise RuntimeError(
            "the loss's kernels cannot be compiled and verified during a CUDA graph capture; "
            "run forward and backward once before it, on a batch of the same shape"
        )

    def _find_fastest(self, candidates: list[Tiles], arguments: tuple[Any, ...]) -> Tiles:
        """Of those that give the first one's bits, so that timing noise cannot change a result."""
        expected = self.function(candidates[0], *arguments)
        milliseconds = {}
        for tiles in candidates:
            run = partial(self.function, tiles, *arguments)
            if torch.equal(run().view(torch.uint8), expected.view(torch.uint8)):
                milliseconds[tiles] = do_bench(run, warmup=1, rep=3, return_mode="median")
        return min(milliseconds, key=milliseconds.__getitem__)
