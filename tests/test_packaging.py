import os
import shutil
import subprocess
import sys
import zipfile
from pathlib import Path

ROOT = Path(__file__).parents[1]
FOLDERS = {"hjb": "hjb", **{name: f"hjb/{name}" for name in ("reference", "neural", "validation")}}


def test_a_wheel_built_from_the_sdist_holds_every_file_and_works_beside_a_users_validation(tmp_path):
    source, wanted = tmp_path / "source", set()
    for folder, package in FOLDERS.items():
        # Without the three links, as in a clone on Windows.
        skipped = shutil.ignore_patterns("__pycache__", "reference", "neural", "validation")
        copy = shutil.copytree(ROOT / folder, source / folder, ignore=skipped)
        wanted |= {
            f"{package}/{file.relative_to(copy).as_posix()}" for file in copy.rglob("*") if file.is_file()
        }
    for name in "pyproject.toml", "README.md", "LICENSE":
        shutil.copy(ROOT / name, source)
    subprocess.run([sys.executable, "-m", "build", "--no-isolation", source], check=True, capture_output=True)
    with zipfile.ZipFile(*source.glob("dist/*.whl")) as wheel:
        assert {name for name in wheel.namelist() if ".dist-info" not in name} == wanted
        wheel.extractall(tmp_path / "site")
    (tmp_path / "validation.py").write_text("raise SystemExit('the wrong validation')")
    code = "import hjb.validation; print(hjb.validation.__file__)"
    environment = os.environ | {"PYTHONPATH": str(tmp_path / "site")}
    printed = subprocess.check_output([sys.executable, "-c", code], cwd=tmp_path, env=environment, text=True)
    assert Path(printed.strip()) == tmp_path / "site/hjb/validation/__init__.py"
