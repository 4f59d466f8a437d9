from pathlib import Path

import pytest

from rlworkbench import UserError, load_recipe
from rlworkbench.recipe import Recipe
from rlworkbench.training.methods import method_of
from rlworkbench.training.recipe_files import built_in_recipes


@pytest.mark.parametrize("name", built_in_recipes())
def test_built_in_recipes_load(name):
    assert load_recipe(name, device="cpu").name == name


def test_a_method_is_defaults_that_named_settings_replace():
    settings = method_of(load_recipe({"method": "DAPO", "loss_type": "grpo"}))
    assert (settings.upper_epsilon, settings.dynamic_sampling, settings.loss_type) == (
        0.28,
        True,
        "grpo",
    )
    assert method_of(load_recipe({"epsilon": 0.1})).upper_epsilon == 0.1


def test_cpu_settings_are_announced_and_yield_to_the_users(caplog):
    recipe = load_recipe({"extends": "grpo-gsm8k", "eval_problems": 5}, device="cpu", steps=7)
    assert (recipe.steps, recipe.eval_problems, recipe.prompts_per_step) == (7, 5, 2)
    assert "prompts_per_step=2" in caplog.text


def test_a_file_as_people_type_it_with_paths_beside_it(tmp_path):
    for name in ("mine.csv", "mine.py"):
        (tmp_path / name).touch()
    text = (
        "Extends: grpo-market\r\nLearning-Rate: 5e-4\r\ndata: mine.csv\r\nreward: mine.py:pay\r\n"
    )
    (tmp_path / "r.yml").write_text(text, encoding="utf-16")
    recipe = load_recipe(tmp_path / "r.yml")
    assert (recipe.model, recipe.learning_rate, recipe.name) == ("pocket", 5e-4, "r")
    assert (recipe.data, recipe.reward) == (
        str(tmp_path / "mine.csv"),
        f"{tmp_path / 'mine.py'}:pay",
    )


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("learning_rte: 1", "Did you mean 'learning_rate'"),
        ("steps: -1", "Bad steps"),
        ("temperature: 0", "Bad temperature"),
        ("learning_rate: .nan", "Bad learning_rate"),
        ("top_k: 50", "top_k is refused"),
        ("num_generations: 1", "2 or more"),
        ("steps: 1\nsteps: 2", "line 2: steps is set twice"),
        ("steps: [1", "not valid YAML"),
        ("seed:\xa01\nsteps: 2", "line 1 has a no-break space"),
        ("instruction: {a} b\nseed:\xa01", "starts with a brace needs quotes"),
        ("seed: 1\nsteps:\xa02", "line 2 has a no-break space"),
        ("steps: !!python/name:os.getcwd", "not valid YAML"),
        ("- steps", "should hold settings"),
        ("version: 2", "Upgrade"),
        ("extends: r.yaml", "extends itself"),
        ("steps: " + "[" * 99, "more than 16 levels"),
    ],
)
def test_mistakes_are_named(tmp_path, text, message):
    (tmp_path / "r.yaml").write_text(text, "utf-8")
    with pytest.raises(UserError, match=message):
        load_recipe(tmp_path / "r.yaml")


def test_every_setting_is_documented():
    docs = Path(__file__).parents[2] / "docs"
    pages = ("recipes.md", "sdpo.md", "hints.md", "agents.md", "scaling.md")
    manual = "".join((docs / page).read_text("utf-8") for page in pages)
    assert [name for name in Recipe.model_fields if f"`{name}`" not in manual] == []


LATEX = r"Use \boxed{}, \alpha, \vec{v}, \epsilon, \Pi, \tan x, a \ne b and x \to 0."


@pytest.mark.parametrize(
    ("typed", "meant"),
    [
        (f"'{LATEX}'", LATEX),
        (r'"One\n\ttext, café\tau lait"', "One\n\ttext, café\tau lait"),
        ("Be brief.  # a comment", "Be brief."),
        ("'Be brief.' #### a comment", "Be brief."),
    ],
)
def test_valid_yaml_is_never_altered(tmp_path, typed, meant):
    (tmp_path / "r.yaml").write_text(f"steps: 3 #### few\ninstruction: {typed}\nname: a # b\n")
    recipe = load_recipe(tmp_path / "r.yaml")
    assert (recipe.instruction, recipe.steps, recipe.name) == (meant, 3, "a")


@pytest.mark.parametrize(
    "typed",
    [
        *(f'"Use {command} here"' for command in (r"\boxed{}", r"\alpha", r"\Pi", r"\tan x")),
        r'"If a \ne b"',
        "End with #### and the number",
        "#### then the number",
        "Give the # of apples",
    ],
)
def test_an_instruction_that_yaml_would_spoil_is_refused(tmp_path, typed):
    (tmp_path / "r.yaml").write_text(f"steps: 3\ninstruction: {typed}\n")
    with pytest.raises(UserError, match=r"line 2: .*single quotes"):
        load_recipe(tmp_path / "r.yaml")


def test_looking_at_a_recipe_runs_none_of_its_code(tmp_path, rlwb):
    (tmp_path / "m.py").write_text(f"open({str(tmp_path / 'ran')!r}, 'w')")
    roles = ("method", "reward", "verifier", "evaluator", "tools")
    lines = ["extends: grpo-market", *(f"{role}: m.py:m" for role in roles)]
    (tmp_path / "r.yaml").write_text("\n".join(lines))
    assert load_recipe(tmp_path / "r.yaml").method.endswith("m.py:m")
    status, _, said = rlwb("memory", tmp_path / "r.yaml")
    assert status == 0 and "is not run" in said
    assert not (tmp_path / "ran").exists()


def test_an_unknown_escape_gets_advice(tmp_path):
    (tmp_path / "r.yaml").write_text(r'instruction: "Use \sqrt{2}"')
    with pytest.raises(UserError, match="double the backslash, or use single quotes"):
        load_recipe(tmp_path / "r.yaml")
