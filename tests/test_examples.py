import re
import runpy
from pathlib import Path

import pytest

EXAMPLES = Path(__file__).parents[1] / "examples"


@pytest.mark.parametrize(("name", "steps"), [("vae", 60), ("flow_matching", 40)])
def test_the_loss_improves_another_model(name, steps, capsys):
    runpy.run_path(str(EXAMPLES / f"{name}.py"))["main"](steps)
    without, with_loss = map(float, re.findall(r"v_c=([\d.]+)", capsys.readouterr().out))
    assert with_loss < without


def test_lightning_with_mixed_precision(capsys):
    pytest.importorskip("lightning", reason="install the dev extra")
    runpy.run_path(EXAMPLES / "lightning_mixed_precision.py")["main"](40)
    found = re.search(r"([\d.]+) before, ([\d.]+) after", capsys.readouterr().out)
    assert float(found[2]) < float(found[1]) / 2
