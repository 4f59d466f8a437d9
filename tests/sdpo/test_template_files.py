from dataclasses import asdict, replace
from pathlib import Path

import pytest
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st
from omegaconf import OmegaConf

from rlworkbench import RepromptTemplate, UserError, load_recipe
from rlworkbench.cli.options import overrides
from rlworkbench.sdpo.presets import PRESETS

DATA = Path(__file__).parents[1] / "data"
PIECES = ["{", "}", r"\boxed{}", "$", "${x}", "\\", "\n", " ", "é", "'", '"', "#", ": ", "\t", "\r"]
wording = st.lists(st.sampled_from(PIECES), max_size=6).map("".join)
templates = st.builds(
    lambda a, b, c: RepromptTemplate(
        a + "{prompt}" + b + "{solution}{feedback}" + c,
        b + "{successful_previous_attempt}" + a,
        c + "{feedback_raw}",
        max_reprompt_len=77,
    ),
    wording,
    wording,
    wording,
)
reusing_a_folder = settings(
    suppress_health_check=[HealthCheck.function_scoped_fixture], max_examples=40
)


def as_the_reference_renders(config):
    solution = config["solution_template"].format(successful_previous_attempt="S{}")
    feedback = config["feedback_template"].format(feedback_raw="F")
    return config["reprompt_template"].format(prompt="Q", solution=solution, feedback=feedback)


@reusing_a_folder
@given(templates)
def test_every_format_loads_back(tmp_path, template):
    for target in ("rlworkbench", "trl", "verl"):
        template.save(tmp_path / "t.yaml", target)
        assert RepromptTemplate.load(tmp_path / "t.yaml") == template


@reusing_a_folder
@given(templates)
def test_exports_render_the_same_under_str_format_and_omegaconf(tmp_path, template):
    template.save(tmp_path / "verl.yaml", "verl")
    block = OmegaConf.load(tmp_path / "verl.yaml").actor_rollout_ref.actor.self_distillation
    ours = template.render("Q", "S{}", "F")
    assert as_the_reference_renders(block) == ours
    assert as_the_reference_renders(template.export("trl")) == ours


def test_a_format_1_file_opens():
    found = RepromptTemplate.load(DATA / "template-v1.yaml")
    assert found.render("Q", "S") == "Q\nWorked example: S\nEnd in \\boxed{}, as in {{1}}."
    assert (found.max_reprompt_len, found.reprompt_truncation) == (512, "left")


VERL = r"""
data: {max_prompt_length: 2048}
actor_rollout_ref:
  rollout:
    n: ${oc.select:trainer.n,8}
  actor:
    self_distillation:
      _target_: verl.workers.config.SelfDistillationConfig
      alpha: 0.5
      success_reward_threshold: 0.5
      include_environment_feedback: False
      reprompt_template: |-
        {prompt}{solution}{feedback}

        End in \boxed{{}}.
"""


def test_a_block_inside_a_verl_config(tmp_path, caplog):
    (path := tmp_path / "ppo.yaml").write_text(VERL)
    assert RepromptTemplate.load(path) == RepromptTemplate(
        "{prompt}{solution}{feedback}\n\nEnd in \\boxed{}.",
        success_reward_threshold=0.5,
        include_environment_feedback=False,
    )
    assert "not read: _target_." in caplog.text


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "cp1252"])
def test_files_as_people_save_them(tmp_path, encoding):
    text = "# mine\r\n\r\nReprompt Template: '{prompt} é \\boxed{} {feedback}'\r\n"
    text += "max-reprompt-len: '64'\r\nreprompt_truncation: Left\r\n"
    (path := tmp_path / "t.yml").write_bytes(text.encode(encoding))
    assert RepromptTemplate.load(path) == RepromptTemplate(
        "{prompt} é \\boxed{} {feedback}", max_reprompt_len=64, reprompt_truncation="left"
    )


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ("reprompt_template: {prompt}{solution}", "needs quotes"),
        ("feedback_template: {feedback_raw}", "needs quotes"),
        ("reprompt_templat: x", "Did you mean 'reprompt_template'"),
        ("reprompt_template: '{{prompt}} {feedback}'", "would not fill in"),
        ("version: 3", "Upgrade"),
        ("steps: 3", "no template setting"),
        ("", "should hold settings"),
        ("self_distillation:\n  max_reprompt_len: ${data.n}", "refers to another setting"),
        ("self_distillation:\n  max_reprompt_len: 1\n  max_reprompt_len: 2", "set twice"),
        (VERL + "self_distillation: {max_reprompt_len: 5}", "2 different"),
        ("a: " + "[" * 5000, "levels"),
    ],
    ids=lambda value: value[:24],
)
def test_a_bad_file_names_its_cause(tmp_path, text, cause):
    (path := tmp_path / "t.yaml").write_text(text)
    with pytest.raises(UserError, match=cause):
        RepromptTemplate.load(path)


def test_a_recipe_takes_a_file_a_preset_or_settings_and_stores_it_whole(tmp_path):
    mine = replace(RepromptTemplate(), max_reprompt_len=99)
    mine.save(tmp_path / "mine.yaml")
    (tmp_path / "recipe.yaml").write_text("extends: sdpo-hard\ntemplate: mine.yaml")
    recipe = load_recipe(tmp_path / "recipe.yaml")
    assert recipe.template == mine and recipe.to_dict()["template"] == asdict(mine)
    assert load_recipe(recipe.to_file()) == recipe
    assert load_recipe({"template": {"max_reprompt_len": 99}}).template == mine
    assert not load_recipe({"template": "solution-only"}).template.include_environment_feedback
    with pytest.raises(UserError, match=r"Did you mean \{prompt\}"):
        load_recipe({"template": {"reprompt_template": "{promt}"}})


@pytest.mark.parametrize(
    ("recipe", "flags"),
    [
        ({"template": "bare"}, []),
        ({}, ["template=bare"]),
        ({"template": "both-parts"}, ["template=bare"]),
    ],
)
def test_setting_one_key_keeps_the_rest_of_the_template(recipe, flags):
    for typed in ([*flags, "template.max_reprompt_len=9"], ["template.max_reprompt_len=9", *flags]):
        found = load_recipe(recipe, **overrides(typed, None)).template
        assert found == replace(PRESETS["bare"], max_reprompt_len=9)


def test_latex_in_double_quotes_is_refused(tmp_path):
    (tmp_path / "t.yaml").write_text(
        r"version: 2" + "\n" + r'reprompt_template: "{prompt}{solution}{feedback}\nUse \boxed{}."'
    )
    with pytest.raises(UserError, match=r"line 2: in \\boxed"):
        RepromptTemplate.load(tmp_path / "t.yaml")


@pytest.mark.parametrize("name", ["answer", "Answer"])
def test_only_the_column_form_shows_the_gold_answer(name):
    for shape in (str, lambda text: [{"user": text}]):
        plain, asked = (
            RepromptTemplate(shape(f"{{prompt}}{{feedback}} {{{n}}}"))
            for n in (name, f"column.{name}")
        )
        given = {"feedback": "No.", "columns": {"answer": "42"}}
        assert plain.render("Q", **given).endswith(f"{{{name}}}")
        assert asked.render("Q", **given).endswith("42")
