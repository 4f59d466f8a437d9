"""Train with TRL: `python train_trl.py`. Run it again to resume. Its settings are in trl.yaml."""

from pathlib import Path

from peft import AutoPeftModelForCausalLM

from rlworkbench.export.job import Job
from rlworkbench.export.trl_job import rows_of, train_or_resume, trainer_of


def main() -> None:
    job = Job(Path(__file__).resolve().parent)
    trainer = trainer_of(job)
    train_or_resume(trainer)
    trainer.save_model()
    if test := rows_of(job, "test"):
        trainer.evaluate(test, metric_key_prefix="test")
    out = Path(trainer.args.output_dir)
    if trainer.is_world_process_zero() and (out / "adapter_config.json").exists():
        merged = AutoPeftModelForCausalLM.from_pretrained(out).merge_and_unload()
        merged.save_pretrained(out / "merged")
        trainer.processing_class.save_pretrained(out / "merged")


if __name__ == "__main__":
    main()
