"""
Registers PPO+ with the RL Zoo as soon as the Zoo has been imported, since it has no plugin hook of its own.

Python imports this module whenever it starts, so until then it imports nothing. Python 3.15 reads the .start file, and
earlier versions the .pth file.
"""

import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from importlib.machinery import ModuleSpec
    from types import ModuleType


class ZooFinder:
    is_searching = False

    def find_spec(self, name: str, path: object = None, target: object = None) -> "ModuleSpec | None":
        if name != "rl_zoo3" or self.is_searching:
            return None
        from importlib.util import find_spec

        self.is_searching = True
        try:
            spec = find_spec(name)
        finally:
            self.is_searching = False
        if spec is None or spec.loader is None:
            return spec
        execute = spec.loader.exec_module

        def execute_then_register(module: "ModuleType") -> None:
            execute(module)
            # An editable install whose checkout has moved leaves the Zoo as it was.
            if module.__name__ == name and find_spec("sb3_ppo_plus") and find_spec("sb3_ppo_plus.zoo"):
                from sb3_ppo_plus.zoo import register

                register()

        spec.loader.exec_module = execute_then_register  # type: ignore[method-assign]
        return spec


def install_finder() -> None:
    sys.meta_path.insert(0, ZooFinder())
