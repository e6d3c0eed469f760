import sys

from tests.helpers import REPOSITORY_ROOT, run_command


def test_register_works_where_startup_files_are_skipped():
    script = f"""
import sys
sys.path[:0] = {[str(REPOSITORY_ROOT), *sys.path]!r}
import rl_zoo3
assert "ppo_plus" not in rl_zoo3.ALGOS
from sb3_ppo_plus.zoo import register
register()
register()
print(rl_zoo3.ALGOS["ppo_plus"].__name__)
"""
    assert run_command(sys.executable, "-S", "-c", script).split()[-1] == "PPOPlus"
