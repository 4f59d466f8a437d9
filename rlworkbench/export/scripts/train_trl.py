"""Train with TRL: `python train_trl.py`, or `accelerate launch train_trl.py`. See trl.yaml."""

from importlib import import_module
from pathlib import Path
from typing import Any

import yaml
from datasets import Dataset
from peft import LoraConfig

import rlworkbench as rw

HERE = Path(__file__).resolve().parent


def main() -> None:
    settings = yaml.safe_load((HERE / "trl.yaml").read_text("utf-8"))
    score = rw.load_reward(HERE)

    def reward(completion_ids: list[Any], extra_info: list[Any], **_: Any) -> list[float | None]:
        return [score(*pair) for pair in zip(completion_ids, extra_info, strict=True)]

    kind, module = settings["trainer"], import_module(settings["module"])
    trainer = getattr(module, f"{kind}Trainer")(
        model=settings["model"],
        reward_funcs=reward,
        args=getattr(module, f"{kind}Config")(str(HERE / "trl-output"), **settings["config"]),
        train_dataset=Dataset.from_parquet(str(HERE / "train.parquet")),
        peft_config=LoraConfig(**settings["lora"]) if settings["lora"] else None,
    )
    trainer.train()
    trainer.save_model()


if __name__ == "__main__":
    main()
