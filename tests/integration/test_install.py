"""Each installation method gives a working Zoo command outside the checkout."""

import shutil
import sys
import venv
from importlib.metadata import distribution
from pathlib import Path

import pytest
from packaging.requirements import Requirement

from tests.helpers import REPOSITORY_ROOT, run_command

PIP_INSTALL = ("-m", "pip", "install", "--no-deps", "--no-index", "--no-build-isolation", "--ignore-installed")

SHORT_RUN_OPTIONS = ("--env", "HalfCheetah-v5", "-n", "64", "--eval-freq", "-1", "-params", "n_steps:64")
STARTUP_FILES = {"_sb3_ppo_plus_zoo_hook.py", "sb3_ppo_plus_zoo_hook.pth", "sb3_ppo_plus_zoo_hook.start"}


@pytest.fixture
def source(tmp_path):
    """A git repository with the files that a build reads."""
    copy = tmp_path / "source"
    for directory in ("sb3_ppo_plus", "hyperparams"):
        shutil.copytree(REPOSITORY_ROOT / directory, copy / directory, ignore=shutil.ignore_patterns("__pycache__"))
    for name in ("pyproject.toml", "README.md", "LICENSE"):
        shutil.copy(REPOSITORY_ROOT / name, copy)
    run_command("git", "init", cwd=copy)
    run_command("git", "add", ".", cwd=copy)
    run_command("git", "-c", "user.name=test", "-c", "user.email=test@example.com", "commit", "-m", "Test", cwd=copy)
    return copy


def resolve_dependencies(*names):
    """Return the distributions that pip installs for ``names``."""
    pending, found = [(name, "") for name in names], set()
    while pending:
        name, extra = pending.pop()
        found.add((name, extra))
        for requirement in map(Requirement, distribution(name).requires or ()):
            if requirement.marker is None or requirement.marker.evaluate({"extra": extra}):
                pending += {(requirement.name, required_extra) for required_extra in ("", *requirement.extras)} - found
    return {name for name, _ in found}


@pytest.fixture(scope="module")
def dependencies(tmp_path_factory):
    """Symlinks to the required dependencies and the build tools. Including the extras would hide an undeclared dependency."""
    directory = tmp_path_factory.mktemp("dependencies")
    names = resolve_dependencies("sb3-ppo-plus", "pip", "hatchling", "editables") - {"sb3-ppo-plus"}
    entries = {installed.locate_file(file.parts[0]) for installed in map(distribution, names) for file in installed.files}
    for entry in entries:
        if entry.name != "..":
            (directory / entry.name).symlink_to(entry)
    return directory


@pytest.fixture
def python(dependencies, tmp_path, monkeypatch):
    """The interpreter of a new virtual environment, in which this package and its startup hook are not installed."""
    venv.create(tmp_path / "env", symlinks=True)
    (packages,) = (tmp_path / "env").glob("lib/*/site-packages")
    (packages / "zz_dependencies.pth").write_text(str(dependencies))
    monkeypatch.chdir(tmp_path)
    monkeypatch.delenv("PYTHONPATH", raising=False)
    return tmp_path / "env" / "bin" / "python"


def create_zoo_script(python):
    """Write the Zoo's entry-point script into the new environment, as pip would."""
    script = python.with_name("rl_zoo3")
    stock = Path(sys.executable).with_name("rl_zoo3").read_text()
    script.write_text(f"#!{python}\n{stock[stock.index('import ') :]}")
    script.chmod(0o755)
    return script


def assert_startup_hook_is_installed(python):
    (packages,) = python.parents[1].glob("lib/*/site-packages")
    assert {path.name for path in packages.glob("*zoo_hook*")} == STARTUP_FILES
    # Python 3.15 runs the .start file instead of the .pth file, so both must call the same function.
    module, function = (packages / "sb3_ppo_plus_zoo_hook.start").read_text().strip().split(":")
    assert (packages / "sb3_ppo_plus_zoo_hook.pth").read_text().strip() == f"import {module}; {module}.{function}()"
    script = "import sys; print(any(type(finder).__name__ == 'ZooFinder' for finder in sys.meta_path))"
    assert run_command(python, "-W", "error", "-c", script) == "True\n"


def test_wheel(source, python, tmp_path):
    run_command(sys.executable, "-m", "pip", "wheel", "--no-deps", "--no-build-isolation", source)
    shutil.rmtree(source)
    run_command(python, *PIP_INSTALL, *tmp_path.glob("*.whl"))
    assert run_command(python, "-c", "import sys; assert not {'torch', 'sb3_ppo_plus'} & set(sys.modules)") == ""
    assert list(tmp_path.glob("env/lib/*/site-packages/sb3_ppo_plus/py.typed"))
    assert_startup_hook_is_installed(python)

    output = run_command(create_zoo_script(python), "train", "--algo", "ppo_plus", *SHORT_RUN_OPTIONS)
    assert f"Loading hyperparameters from: {tmp_path / 'env'}" in output
    assert (tmp_path / "logs/ppo_plus/HalfCheetah-v5_1/HalfCheetah-v5.zip").exists()
    output = run_command(
        python, "-m", "rl_zoo3.train", "--algo", "ppo_plus", "-conf", "sb3_ppo_plus.zoo.paper_gamma_099", *SHORT_RUN_OPTIONS
    )
    assert "('temperature', 0.02)" in output

    run_command(python, "-m", "pip", "uninstall", "-y", "sb3-ppo-plus")
    assert not list(tmp_path.glob("env/lib/*/site-packages/*ppo_plus*"))


def test_git_url(source, python, tmp_path):
    run_command(python, *PIP_INSTALL, f"git+file://{source}")
    assert f"from: {tmp_path / 'env'}" in run_command(
        create_zoo_script(python), "train", "--algo", "ppo_plus", *SHORT_RUN_OPTIONS
    )


def test_editable_install_before_and_after_its_checkout_moves(source, python):
    run_command(python, *PIP_INSTALL, "-e", source)
    assert_startup_hook_is_installed(python)
    assert f"from: {source / 'hyperparams'}" in run_command(
        create_zoo_script(python), "train", "--algo", "ppo_plus", *SHORT_RUN_OPTIONS
    )
    source.rename(source.with_name("moved"))
    assert run_command(python, "-c", "import rl_zoo3; assert 'ppo_plus' not in rl_zoo3.ALGOS") == ""
