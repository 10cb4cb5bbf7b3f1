import ast
import subprocess
import sys
from pathlib import Path

ROOT = Path(__file__).parents[1]
LAYERS = [
    *("__main__", "train", "cli", "reproduce", "dynamics", "gan", "training", "storage"),
    *("evaluation", "models", "constraints", "preprocessing", "loss"),
    *("features", "stats", "structure", "data", "serialization", "precision", "progress", "errors"),
]


def list_imported_layers(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import | ast.ImportFrom):
            prefix = f"{node.module}." if isinstance(node, ast.ImportFrom) else ""
            for alias in node.names:
                package, _, rest = (prefix + alias.name).partition(".")
                if package == "pcgan":
                    yield rest.partition(".")[0]


def test_imports_point_one_way():
    for path in set((ROOT / "pcgan").rglob("*.py")) - {ROOT / "pcgan" / "__init__.py"}:
        layer = path.relative_to(ROOT / "pcgan").parts[0].removesuffix(".py")
        assert set(list_imported_layers(path)) <= set(LAYERS[LAYERS.index(layer) :]), path
    for path in (ROOT / "kernels").rglob("*.py"):
        assert not list(list_imported_layers(path)), path


def test_the_command_line_starts_without_heavy_imports():
    program = "import sys, pcgan.cli; print(*{'torch', 'numpy', 'numba'} & sys.modules.keys())"
    output = subprocess.check_output([sys.executable, "-c", program], cwd=ROOT, text=True)
    assert output.split() == []
