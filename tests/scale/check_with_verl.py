"""Run in an export's folder, with verl's own config classes, data loader and reward loader."""

import json
from pathlib import Path

from hydra import compose, initialize_config_dir
from omegaconf import OmegaConf
from verl.trainer.ppo.reward import get_custom_reward_fn
from verl.trainer.ppo.utils import need_critic, need_reference_policy
from verl.utils import hf_tokenizer
from verl.utils.config import omega_conf_to_dataclass, validate_config
from verl.utils.dataset.rl_dataset import RLHFDataset


def paths(node, prefix=""):
    for key, value in node.items():
        yield prefix + key
        if isinstance(value, dict) and key not in ("apply_chat_template_kwargs", "override_config"):
            yield from paths(value, f"{prefix}{key}.")


def load(name, *overrides):
    with initialize_config_dir(str(Path.cwd()), version_base=None):
        return compose(name, list(overrides))


Path("plain.yaml").write_text(
    "hydra: {searchpath: [pkg://verl.trainer.config]}\ndefaults: [ppo_trainer, _self_]"
)
config, plain = load("verl"), load("plain")
unknown = {*paths(OmegaConf.to_container(config))} - {*paths(OmegaConf.to_container(plain))}
validate_config(config, need_reference_policy(config), need_critic(config))
for part in (config.algorithm, config.actor_rollout_ref.rollout):
    omega_conf_to_dataclass(part)
model = omega_conf_to_dataclass(config.actor_rollout_ref.model) if not need_critic(config) else None
assert model is None or model.hf_config._attn_implementation == "sdpa"
config.data.filter_overlong_prompts = True
data = RLHFDataset(
    config.data.train_files, hf_tokenizer(config.actor_rollout_ref.model.path), config.data
)
row, score = data[0], get_custom_reward_fn(config)
given = {"data_source": row["data_source"], "ground_truth": row["reward_model"]["ground_truth"]}
replies = json.loads(row["extra_info"]["problem"])["solution"], "no idea"
rewards = [score(solution_str=text, extra_info=row["extra_info"], **given) for text in replies]
print(
    json.dumps(
        {
            "unknown": sorted(unknown),
            "rows": len(data),
            "prompt": row["raw_prompt"],
            "rewards": rewards,
        }
    )
)
