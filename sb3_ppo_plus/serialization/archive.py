"""Prepares a saved model for SB3's ``load``."""

import io
import json
import zipfile
from contextlib import nullcontext
from typing import Any

import torch as th
from stable_baselines3.common.save_util import open_path

from sb3_ppo_plus.serialization.bytecode import override_foreign_bytecode
from sb3_ppo_plus.serialization.files import FORMAT_VERSION, PathOrFile, check_format_version
from sb3_ppo_plus.serialization.migrations import migrate_model_data, migrate_policy_state, read_value_settings

PPO_MODEL_MESSAGE = (
    "These weights have no twin Q critics, so PPOPlus did not save them. To continue from a PPO model, "
    "call PPOPlus.from_ppo(path, env). To use it unchanged, call PPO.load(path)."
)


def prepare_archive(path: PathOrFile, overrides: dict[str, Any]) -> tuple[PathOrFile, dict[str, Any]]:
    """
    :param overrides: The attributes that ``load`` was given.
    :return: An archive in the current format version, and the ``custom_objects`` that it needs.
    """
    file = open_path(path, "r", suffix="zip")
    with nullcontext() if file is path else file:
        if not zipfile.is_zipfile(file):
            raise ValueError(f"The file {path} wasn't a zip-file, so it is not a saved model.")
        with zipfile.ZipFile(file) as archive:
            names = archive.namelist()
            data = json.loads(archive.read("data")) if "data" in names else {}
            if "policy.critic_optimizer.pth" not in names and "format_version" not in data:
                raise ValueError(PPO_MODEL_MESSAGE)
            version = data.get("format_version", FORMAT_VERSION)
            check_format_version(version)
            if version < FORMAT_VERSION:
                data = migrate_model_data(data)
                path = _rewrite_archive(archive, data)
            system_info = archive.read("system_info.txt").decode() if "system_info.txt" in names else ""
    return path, override_foreign_bytecode(data, system_info, overrides)


def _rewrite_archive(archive: zipfile.ZipFile, data: dict[str, Any]) -> io.BytesIO:
    state = th.load(io.BytesIO(archive.read("policy.pth")), map_location="cpu", weights_only=True)
    policy_file, archive_file = io.BytesIO(), io.BytesIO()
    th.save(migrate_policy_state(state, **read_value_settings(data)), policy_file)
    replacements = {"data": json.dumps(data).encode(), "policy.pth": policy_file.getvalue()}
    with zipfile.ZipFile(archive_file, "w") as migrated:
        for name in archive.namelist():
            migrated.writestr(name, replacements.get(name) or archive.read(name))
    return archive_file
