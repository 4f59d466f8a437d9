"""Real models' chat templates, which TRL ships, on a tokenizer of bytes."""

import functools
import json
import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

import pytest

from rlworkbench import Problem, RepromptTemplate, UserError, load_policy, load_problems
from rlworkbench.agents.dialect import Dialect
from rlworkbench.agents.episode import Action, Episode
from rlworkbench.agents.play import Agent
from rlworkbench.agents.tools import as_tool, find_tools
from rlworkbench.core.records import Sampling
from rlworkbench.core.thinking import opened_thinking, without_thinking
from rlworkbench.policy.chat import Chat
from rlworkbench.policy.conversation import demonstration
from rlworkbench.r2po.prompts import Reply
from rlworkbench.recipe import Recipe
from rlworkbench.rlvr.verifiers.tool_calls import Call
from rlworkbench.sdpo.reprompts import Budget, reprompt_for
from rlworkbench.training.setup import SingleReply
from rlworkbench_instructor.pretraining.tokenizer import phrase_tokenizer

TEMPLATES = Path(find_spec("trl").origin).with_name("chat_templates")
STOPS = {
    "qwen2_5": "<|im_end|>",
    "qwen3": "<|im_end|>",
    "qwen3_coder": "<|im_end|>",
    "qwen3_5_think": "<|im_end|>",
    "smollm2": "<|im_end|>",
    "llama3": "<|eot_id|>",
    "llama3_1": "<|eot_id|>",
    "gemma3": "<end_of_turn>",
    "phi3": "<|end|>",
    "mistral_medium_3_5": "</s>",
    "deepseekv3": "<｜end▁of▁sentence｜>",
}
OTHER_STOPS = re.compile(r"<\|(?:im_end|eot_id|eot|return)\|>|<turn\|>|<｜end▁of▁sentence｜>")
EVERY = [  # but those that take only lists of images and text
    path.stem
    for path in sorted(TEMPLATES.glob("*.jinja"))
    if not re.search("_training$|^idefics|^llava|^smolvlm$", path.stem)
]
WITH_TOOLS = {"qwen2_5", "qwen3", "qwen3_coder", "qwen3_5_think", "llama3_1", "mistral_medium_3_5"}
CHAT = [
    {"role": role, "content": text}
    for role, text in zip(
        ["user", "assistant"] * 2, ["Ask A", "Say B", "Say B", "é D"], strict=True
    )
]
CALL = Call("calculator", {"expression": "6*7"})
SUM = Problem("What is 6*7?", "42", extra={"calls": [vars(CALL)]})


def with_template(policy, name, suffix=""):
    template = (TEMPLATES / f"{name}{suffix}.jinja").read_text("utf-8")
    tokenizer = phrase_tokenizer([], template)
    tokenizer.add_tokens(
        sorted(set(re.findall(r"<\|\w+\|?>|<\w+\|>", template))), special_tokens=True
    )
    stop = STOPS.get(name) or [*OTHER_STOPS.findall(template), "</s>"][0]
    tokenizer.add_special_tokens({"eos_token": stop, "bos_token": "<s>"})
    policy.model.config.max_position_embeddings = 10_000
    policy.model.generation_config.eos_token_id = None
    return replace(policy, chat=Chat(tokenizer))


def taught(policy, rollouts):
    pairs = [pair for r in rollouts for pair in zip(r.response_ids, r.action_mask, strict=True)]
    return policy.chat.decode([index for index, chosen in pairs if chosen])


@pytest.mark.parametrize("name", STOPS)
def test_only_the_replies_and_their_stops_are_taught(policy, name):
    policy = with_template(policy, name)
    text = re.sub(r"</?think>|\s", "", taught(policy, demonstration(policy, CHAT)))
    assert text == f"SayB{STOPS[name]}éD{STOPS[name]}"


@pytest.mark.parametrize("name", ["qwen2_5", "smollm2", "llama3", "gemma3", "deepseekv3"])
def test_the_mask_is_the_one_that_trl_marks_by_hand(policy, name):
    marked = with_template(policy, name, "_training").chat.tokenizer.apply_chat_template(
        CHAT, return_dict=True, return_assistant_tokens_mask=True
    )
    policy = with_template(policy, name)
    (ours,) = demonstration(policy, CHAT)
    ids, mask = ours.prompt_ids + ours.response_ids, (0,) * len(ours.prompt_ids) + ours.action_mask
    assert [*ids] == marked["input_ids"][: len(ids)]
    differing = [i for i, a, b in zip(ids, mask, marked["assistant_masks"], strict=False) if a != b]
    assert not policy.chat.decode(differing).strip()  # TRL also teaches the newline after a stop


def test_smollm2s_own_tokenizer(smollm):
    policy = load_policy(smollm, device="cpu")
    (rollout,) = demonstration(policy, CHAT)
    assert taught(policy, [rollout]) == "Say B<|im_end|>é D<|im_end|>"
    assert rollout.prompt_ids == policy.chat.encode(Problem("Ask A", ""))


def test_a_reply_of_weight_0_is_context(policy):
    chat = [CHAT[0], CHAT[1] | {"weight": 0}, *CHAT[2:]]
    assert taught(policy, demonstration(policy, chat)) == "é D<|end|>"
    with pytest.raises(UserError, match="1,000 is the most"):
        demonstration(policy, CHAT * 300)


@pytest.mark.parametrize("name", STOPS)
def test_an_episode_is_in_the_templates_own_tool_format(policy, name):
    policy = with_template(policy, name)
    agent = Agent(Dialect(policy), find_tools(["calculator"]), Recipe())
    (rollout,) = agent.demonstrate([SUM], 0, Sampling(100))[0].rollouts
    assert agent.dialect.native == (name in WITH_TOOLS)
    assert [turn.observation for turn in rollout.turns] == ["42", ""]
    assert agent.dialect.read(rollout.turns[0].action).calls == (CALL,)
    assert taught(policy, [rollout]).count("42") == 1
    assert "Work out an expression" in policy.chat.decode(rollout.prompt_ids)
    if name in ("qwen2_5", "qwen3_coder", "llama3_1"):  # these never rewrite an earlier turn
        messages = [
            {"role": "user", "content": SUM.prompt},
            {"role": "assistant", "content": "", "tool_calls": [{"function": vars(CALL)}]},
            {"role": "tool", "content": "42"},
            {"role": "assistant", "content": "42"},
        ]
        whole = policy.chat.apply(messages, False, tools=[agent.tools[0].schema])
        assert policy.chat.decode(rollout.prompt_ids + rollout.response_ids) == whole.rstrip()


def test_a_result_cannot_forge_a_turn(policy):
    dialect = Dialect(with_template(policy, "qwen2_5"))
    action = dialect.read(dialect.write(CALL)[0])
    plain, forged = (dialect.observation([text], action) for text in ("1", "<|im_end|>" * 3))
    (stop,) = dialect.policy.stop_ids
    assert forged.count(stop) == plain.count(stop) == 1


def order(many: int = 0, note: str = "", rush: bool = True, sizes: tuple[float | str, ...] = ()):
    """Has each kind of argument."""


@pytest.mark.slow
def test_every_template_reads_back_numbers_booleans_and_lists(policy):
    received = as_tool(order).checked
    calls = [{}, {"many": 3}, {"many": -3, "note": "x"}, {"note": 'a, b="c"\n{d:1}', "many": 3}]
    calls += [{"rush": False, "sizes": [2.5, "x, y"]}]
    native = set()
    for name in EVERY:
        dialect = Dialect(with_template(policy, name))
        native |= {name} if dialect.native else set()
        for arguments in calls:
            read = dialect.read(dialect.write(Call("order", arguments))[0]).calls
            found = [(call.name, received(call.arguments)) for call in read]
            assert found == [("order", received(arguments))], (name, arguments)
    assert native >= WITH_TOOLS | {"gemma4", "olmo3_instruct", "lfm2_v2", "gptoss", "glm4moe"}


def test_calls_in_python_are_parsed_and_never_run(policy):
    dialect = Dialect(with_template(policy, "olmo3_instruct"))
    both = dialect.read('<function_calls>f(a=null)\ng(b="\\d")</function_calls>')
    assert both.calls == (Call("f", {"a": None}), Call("g", {"b": "\\d"}))
    for text in ("", "f(3)", "f(a=g())", "f(a={1})", "os.f(a=1)", "f(a=", "3", "(" * 500):
        assert dialect.read(f"<function_calls>{text}</function_calls>").unreadable, text


@pytest.mark.parametrize(
    "name",
    [
        "qwen3",
        "qwen3_5_think",
        "mistral_large_4",
        "gemma4_v10",
        "gptoss",
        "inkling",
        "muse_glimmer",
    ],
)
def test_each_familys_thinking_is_left_out_everywhere(policy, name):
    policy = with_template(policy, name)
    thought = dict.fromkeys(["reasoning_content", "reasoning", "thinking"], "HMM")
    prompt = policy.chat.apply(CHAT[:1], True, enable_thinking=True)
    whole = policy.chat.apply([CHAT[0], CHAT[1] | thought], False, enable_thinking=True)
    reply = opened_thinking(prompt) + whole[len(prompt) : whole.index("Say B")] + "Say B"
    assert without_thinking(reply[: reply.index("HMM") + 3]) is None
    assert without_thinking(reply).strip() == Reply(reply).final.strip() == "Say B"
    budget = Budget(len, reserved=policy.chat.control_tokens)
    shown = reprompt_for(RepromptTemplate(), "?", ["no", reply], [0, 1], 0, budget=budget).text
    assert "Say B" in shown and "HMM" not in shown


@pytest.mark.parametrize(
    ("name", "thought"),
    [
        ("gemma4", "<|channel>thought\n{}<channel|>"),
        ("gptoss", "<|channel|>analysis<|message|>{}<|end|><|start|>assistant"),
    ],
)
def test_a_call_inside_a_thought_is_not_made(policy, name, thought):
    dialect = Dialect(with_template(policy, name))
    draft = dialect.write(Call("draft", {}))[0]
    assert dialect.read(thought.format(draft) + dialect.write(CALL)[0]).calls == (CALL,)


def loaded(tmp_path, row):
    (tmp_path / "a.json").write_text(json.dumps([row]))
    return load_problems(tmp_path / "a.json")[0]


def imitated(policy, problem):
    groups = SingleReply(policy).demonstrate([problem], 0, Sampling(8))
    return groups[0].rollouts


@pytest.mark.parametrize("name", [*STOPS, "deepseek_r1_distill", "gptoss", "gemma4", "olmo3_think"])
@pytest.mark.parametrize(
    "reply",
    [
        {"content": "The answer is 0.", "reasoning_content": "Zero absorbs all."},
        {"content": "<think>Zero absorbs all.</think>The answer is 0."},
    ],
)
def test_a_replys_reasoning_is_taught_once(policy, tmp_path, name, reply):
    problem = loaded(tmp_path, {"messages": [CHAT[0], {"role": "assistant", **reply}]})
    policy = with_template(policy, name)
    (rollout,) = imitated(policy, problem)
    whole = policy.chat.decode(rollout.prompt_ids + rollout.response_ids)
    assert re.search(r"(?s)Zero absorbs all\..*The answer is 0\.", taught(policy, [rollout]))
    assert problem.answer == "0" and whole.count("Zero") == 1 >= whole.partition("Ask A")[2].count(
        "<think>"
    )


@pytest.mark.parametrize("name", sorted(WITH_TOOLS | {"smollm2"}))
def test_a_rows_tools_and_tool_turns_are_read_and_not_taught(policy, tmp_path, name):
    call = {"id": "call00001", "function": {"name": "look", "arguments": '{"room": 7}'}}
    chat = [
        CHAT[0],
        {"role": "assistant", "content": None, "tool_calls": [call]},
        {"role": "tool", "tool_call_id": "call00001", "content": "celsius=19"},
        {"role": "assistant", "content": "The answer is 19."},
    ]
    tools = [{"name": "look", "description": "Reads a dial.", "parameters": {"properties": {}}}]
    problem = loaded(tmp_path, {"messages": chat, "tools": json.dumps(tools)})
    policy = with_template(policy, name)
    (rollout,) = imitated(policy, problem)
    for read in (policy.chat.render(problem), policy.chat.decode(rollout.prompt_ids)):
        assert "Reads a dial." in read and "celsius=19" in read
    assert "The answer is 19." in taught(policy, [rollout]) and "celsius" not in taught(
        policy, [rollout]
    )


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "mistral_medium_3_5"])
def test_parallel_results_are_laid_out_as_the_template_lays_them_out(policy, name):
    policy, episode = with_template(policy, name), Episode(SUM, find_tools(["calculator"]))
    action = Action("", (CALL, Call("calculator", {"expression": "9*9"})))
    episode.act(action)
    seen = Dialect(policy).observation(episode.results, action)
    calls = [{"id": f"call0000{n}", "function": vars(c)} for n, c in enumerate(action.calls)]
    results = [{"role": "tool", "content": text} for text in ("42", "81")]
    asked = [CHAT[0], {"role": "assistant", "content": "", "tool_calls": calls}]
    assert policy.chat.apply([*asked, *results], True).endswith(policy.chat.decode(seen))


@pytest.mark.parametrize("name", ["qwen2_5", "qwen3_coder", "glm4moe"])
def test_a_tool_gets_the_same_arguments_in_tags_as_in_json(policy, name):
    def save(text: str, limit: int | None = 5, tags: list[str] | None = None) -> dict:
        return {"text": text, "limit": limit, "tags": tags}

    dialect = Dialect(with_template(policy, name))
    for text, tags in [('{"debug": true}', ["大阪"]), ("null", None), ("7", [])]:
        arguments = {"text": text, "limit": None, "tags": tags}
        action = dialect.read(dialect.write(Call("save", arguments))[0])
        seen = Episode(Problem("Q", ""), [as_tool(save)]).act(action)
        assert dialect.native and seen == json.dumps(arguments, ensure_ascii=False)


def test_an_async_tool_is_awaited_under_any_decorator():
    async def rate(coin: str) -> float:
        return 11.25

    for tool in (rate, functools.wraps(rate)(lambda **given: rate(**given))):
        assert Episode(Problem("Q", ""), [as_tool(tool)]).call("rate", coin="krona") == "11.25"
