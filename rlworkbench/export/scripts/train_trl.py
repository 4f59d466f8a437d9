"""Train with TRL: `python train_trl.py`. Run it again to resume. Its settings are in trl.yaml."""

from pathlib import Path

from peft import AutoPeftModelForCausalLM

from rlworkbench.export.job import Job
from rlworkbench.export.trl_job import rows_of, train_or_resume, trainer_of
from rlworkbench.policy.model import save_merged


def main() -> None:
    job = Job(Path(__file__).resolve().parent)
    trainer = trainer_of(job)
    train_or_resume(trainer)
    trainer.save_model()
    if test := rows_of(job, "test"):
        trainer.evaluate(test, metric_key_prefix="test")
    out = Path(trainer.args.output_dir)
    if trainer.is_world_process_zero() and (out / "adapter_config.json").exists():
        adapted = AutoPeftModelForCausalLM.from_pretrained(out)
        save_merged(adapted.get_base_model(), out / "merged")  # in float32, which keeps the update
        trainer.processing_class.save_pretrained(out / "merged")


if __name__ == "__main__":
    main()
