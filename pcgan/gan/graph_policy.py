"""Whether a run's steps may be replayed as a CUDA graph."""

import torch

from pcgan.gan.components import UserComponents
from pcgan.gan.recipe import Recipe
from pcgan.training import distributed


def select_cuda_graph(
    recipe: Recipe, components: UserComponents, device: torch.device
) -> tuple[bool, str | None]:
    """Whether to use a graph, and a notice if only the user's code prevents it.

    A replay would freeze any Python state in that code, such as a counter or a NumPy draw, and
    no number of warm-up steps can show that it has none.
    """
    if device.type != "cuda" or not recipe.cuda_graph or distributed.get_world_size() > 1:
        return False, None
    if recipe.cuda_graph == "always" or not (names := components.list_user_code()):
        return True, None
    return False, (
        f"No CUDA graph, because a replay would freeze any Python state in your {', '.join(names)}"
        "; if there is none, start the run with --cuda-graph or Recipe(cuda_graph='always')"
    )
