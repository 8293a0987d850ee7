"""Reading, checking and drawing a workflow, and filling its templates. No session is started."""

import subprocess
from contextlib import suppress
from pathlib import Path

import msgspec
import pytest
from hypothesis import given
from hypothesis import strategies as st

from treadle import Step, TreadleError, Workflow
from treadle.workflows.checking import load_plan
from treadle.workflows.drawing import as_lines, as_mermaid
from treadle.workflows.inputs import bind
from treadle.workflows.plan import Plan
from treadle.workflows.shell_quoting import fill_command
from treadle.workflows.templates import fill

EXAMPLES = sorted((Path(__file__).parents[1] / "examples/workflows").glob("*.yaml"))
NASTY = "a 'b' \"c\" $(touch m) `touch m` $HOME * \\ ; | & ! # {x,y}\nEOF\n) } touch m 织\\"


def faults(write, text):
    with pytest.raises(TreadleError) as caught:
        load_plan(write("flow.yaml", text).name)
    return str(caught.value)


def test_every_fault_is_listed_with_its_line(write):
    text = """\
inputs: [topic]
steps:
  draft:
    agent: |
      Write.
      About {{ inputs.topik }}.
    timout: 3
  save: {needs: [draf], run: ls, retries: many}
  hen: {needs: egg, run: ls}
  egg: {run: "echo {{ steps.hen.output }}"}
"""
    assert faults(write, text).split("\n") == [
        "flow.yaml, line 6: There is no input topik. Did you mean topic?",
        "flow.yaml, line 7: A step with `agent` takes no `timout`. Did you mean timeout?",
        "flow.yaml, line 8: `retries` must be a whole number from 0 to 100, not `many`.",
        "flow.yaml, line 8: There is no step beside save named draf. Did you mean draft?",
        "flow.yaml, line 9: Steps wait for each other: hen needs egg, egg needs hen. To repeat steps, use max_rounds.",
    ]


@pytest.mark.parametrize(
    ("steps", "said"),
    [
        ("a: {run: ls, agent: x}", "takes only one of"),
        ("a: ls", "a needs one of"),
        ("a: {run: ''}", "`run` is empty"),
        ("a: {run: ls}\n  a: {run: ls}", "already given, on line 2"),
        ("a b: {run: ls}", "cannot name a step"),
        ("a:\n    agent: {{ inputs.x }}", "Put a text in quotes"),
        ("a:\n    run: echo a: b", "line 3: not YAML"),
        ("a:\n\trun: ls", "not tabs"),
        ("a: !!python/object/apply:os.getcwd []", "a tag such as"),
        ("a: {run: ls, depends_on: b}", "Did you mean needs?"),
        ("a: {run: ls, until: 'true'}", "`until` needs `max_rounds`"),
        ("a: {run: ls, timeout: soon}", "such as 30s"),
        ("a: {run: ls, for_each: 3}", "must be a list"),
        ("a: {run: ls, output: {type: thing}}", "schema is wrong"),
        ("a: {run: ls, output: {ok: boolean}}", "must be a JSON Schema"),
        ("a: {tool: Bash}", "use `run`"),
        ("a: {agent: '{{ item }}'}", "only in the work of a step with `for_each`"),
        ("a: {agent: '{{ steps.a.output }}'}", "cannot read itself"),
        ("a: {agent: '{{ open(1) }}'}", "( is not expected"),
        ("a: {agent: '{{ inputs'}", "is not closed"),
        ("a: {run: 'docker ps --format {{.Name}}'}", "For two braces"),
        ("a: {run: ls}\n  b: {agent: '{{ steps.a.stdout }}'}", "write one of .output"),
        ("a: {run: ls, output: {properties: {ok: {}}}}\n  b: {run: ls, if: steps.a.output.okk}", "Did you mean ok?"),
        ("a: {run: ls}\n  b: {run: ls, if: steps.a.status == 'failed'}", "Write on_failure: a"),
        ("a: {run: ls}\n  b: {run: ls, if: steps.a.status == 'success'}", "No status is success"),
        ("a: {run: ls}\n  b: {run: ls, if: steps.a.status == 'blocked'}", "If a is blocked, so is b"),
        ("a: {run: ls, if: '{{ 1 }} == 1'}", "Put the braces around all"),
        ("a: {workflow: flow.yaml}", "would run itself"),
        ("a: {workflow: none.yaml}", "Cannot read none.yaml"),
        ("a: {workflow: inner.yaml}", "inner needs the input x"),
        ("a: &a {steps: {b: *a}}", "60 levels"),
    ],
)
def test_a_fault_is_named(write, steps, said):
    write("inner.yaml", "inputs: [x]\nsteps: {a: {run: ls}}")
    assert said in faults(write, f"steps:\n  {steps}\n")


@pytest.mark.parametrize("encoding", ["utf-8-sig", "utf-16", "gbk"])
def test_a_file_from_windows_gives_the_same_plan(write, encoding):
    text = "steps:\n  起草:\n    agent: |\n      写一篇关于织布机的文章，\n      不要太长。\n"
    plan = load_plan(write("flow.yaml", text))
    assert load_plan(write("flow.yaml", text.replace("\n", "\r\n").encode(encoding))) == plan


def test_inputs_keep_their_spelling_and_get_their_types(write):
    text = "inputs: {country: no, version: 1.10, count: 2, files: {type: array}}\nsteps: {a: {run: true}}"
    plan = load_plan(write("flow.yaml", text))
    assert plan.steps[0].action.command == "true"
    assert bind(plan, {"count": "3", "files": '["a"]'}) == {
        "country": "no",
        "version": "1.10",
        "count": 3,
        "files": ["a"],
    }
    for inputs, said in [({}, "needs the input files"), ({"files": "a"}, "a JSON list"), ({"file": ""}, "mean files")]:
        with pytest.raises(TreadleError, match=said):
            bind(plan, inputs)


def test_python_and_yaml_give_one_plan(write):
    text = "inputs: [x]\nsteps: {a: {run: ls, if: inputs.x}, b: {steps: {c: {tool: Read, with: {p: 1}}}, needs: a}}"
    steps = {"a": Step(run="ls", if_="inputs.x"), "b": Step(steps={"c": Step(tool="Read", with_={"p": 1})}, needs="a")}

    def without_lines(plan):
        return msgspec.json.decode(msgspec.json.encode(plan).replace(b'"where"', b'"_"'), type=Plan)

    built = Workflow(steps, inputs=["x"], name="flow")
    assert without_lines(built._plan) == without_lines(load_plan(write("flow.yaml", text)))
    with pytest.raises(TreadleError, match=r"test_workflow_files.py, line \d+: There is no input x"):
        Workflow(steps)


@pytest.mark.parametrize("path", EXAMPLES, ids=lambda path: path.stem)
def test_a_plan_survives_json(path):
    plan = load_plan(path)
    assert msgspec.json.decode(msgspec.json.encode(plan), type=Plan) == plan


_KEYS = "steps inputs result a b run agent route tool workflow with needs if for_each until max_rounds output experts"
_TEXTS = ["a", "{{ steps.a.output }}", "{{ item", "steps.b.status == 'failed'", "", "previous.a.output.x"]
_DATA = st.recursive(
    st.sampled_from([*_TEXTS, 1, None, True, 0.5]),
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(st.sampled_from(_KEYS.split()), inner, max_size=4),
    max_leaves=8,
)


@given(_DATA, _DATA)
def test_any_data_gives_a_plan_or_a_fault(a, b):
    Path("flow.yaml").write_bytes(msgspec.json.encode({"steps": {"a": a, "b": b}}))
    with suppress(TreadleError):
        assert as_lines(load_plan("flow.yaml"))


@pytest.mark.parametrize(
    ("source", "value"),
    [
        ("{{ v.list }}", [1, {"k": "{{ v.n }}"}]),
        ("<{{ v.list[1].k }}>", "<{{ v.n }}>"),
        ("{{ v.n == 3 and v.n > 2.5 and not v.no }}", True),
        ("{{ v.none.deep }}|{{ v.absent | default('x') }}", "|x"),
        ("{{ v.text | lines | join(', ') }} {{ v.text | tail(1) }} {{ v.text | lines | length }}", "a b, c c 2"),
        ("{{ 'c' in v.text and v.n not in [1, 2] }}", True),
        ("{{ '{{' }}.Name}} {{ v.n | trim | json }}", '{{.Name}} "3"'),
    ],
)
def test_a_template(source, value):
    data = {"list": [1, {"k": "{{ v.n }}"}], "n": "3\n", "no": "false\n", "none": None, "text": "a b\r\n\nc\n"}
    assert fill(source, {"v": data}) == value


def test_a_template_reaches_no_attribute():
    with pytest.raises(TreadleError, match="v has no __class__"):
        fill("{{ v.__class__ }}", {"v": "text"})


_TOKENS = "{{ }} v .a .0 [ ] ( ) | , ' \" == < in not and 1 tail join default"


@given(st.lists(st.sampled_from([*_TOKENS.split(), " "])))
def test_any_template_gives_a_value_or_a_fault(tokens):
    with suppress(TreadleError):
        msgspec.json.encode(fill("{{ " + " ".join(tokens) + " }}", {"v": {"a": [1, "x"]}}))


def bash(source, value):
    command = fill_command(source.replace("@", "{{ v }}"), {"v": value})
    return subprocess.run(["bash", "-c", command], capture_output=True, stdin=subprocess.DEVNULL).stdout.decode()


@pytest.mark.parametrize(
    "source",
    [
        "printf %s @",
        'printf %s "@"',
        "printf %s '@'",
        'printf %s "$(printf %s "@")"',
        'v=@; printf %s "${v}" # it\'s @',
        "cat <<'EOF' >/dev/null\nit's\nEOF\nprintf %s @",
        "cat <(printf %s @); : $((1 << 2)) `echo \\'` $'\\''",
        ": $((1 << 2)) `echo \\'` $'\\'' \"${x:-a}\"; case a in a) printf %s @;; esac",
        "sh -c 'printf %s \"$1\"' sh @",
        "[[ -n @ && @ == @ ]] && printf %s @",
    ],
)
def test_a_value_stays_one_word_of_data(project, source):
    assert bash(source, NASTY) == NASTY
    assert not list(project.iterdir())


@pytest.mark.parametrize(
    "source",
    [
        "cat <<EOF\n@\nEOF",
        "cat <<'EOF'\n@\nEOF",
        "echo `echo @`",
        "echo ${x:-@}",
        "echo $((@ + 1))",
        "[[ @ -gt 1 ]]",
        "echo $@",
        "echo \\@",
        "echo $'@'",
        'echo "$(case a in a) echo @;; esac)"',
        "a[@]=1",
        "echo >&@",
        "eval echo @",
        "declare -i n=@",
        'find . | xargs bash -c "echo @"',
        "python3 -c 'print(\"@\")'",
        "if true; then A=1 @; fi",
    ],
)
def test_a_place_where_a_value_could_run_is_refused(source):
    with pytest.raises(TreadleError, match="cannot be kept as data"):
        fill_command(source.replace("@", "{{ v }}"), {"v": ""})


_SIGNS = "@ @ @ ' \" $( ) ( ` \\ $ ${x:- } $(( )) # ; <<E E <<< [[ ]] x= $' case in esac"
_PIECES = [*_SIGNS.split(), " ", "\n", "; : "]


@given(st.lists(st.sampled_from(_PIECES), min_size=2, max_size=10))
def test_no_command_that_is_accepted_runs_its_value(pieces):
    with suppress(TreadleError):
        bash(": " + "".join(pieces) + " @", "x[$(touch m)] '$(touch m)' \"; touch m\nE\ntouch m\n`touch m`")
    assert not Path("m").exists()


def test_the_drawings(write):
    text = """
steps:
  plan: {prompt: x}
  left: {needs: plan, run: 'echo "<a>"', retries: 2}
  right: {needs: plan, max_rounds: 2, steps: {inner: {agent: x}}}
  join: {needs: left, on_failure: right, approve: x}
"""
    plan = load_plan(write("flow.yaml", text))
    assert as_lines(plan).split("\n") == [
        "flow()",
        "●   plan   prompt",
        "│",
        '├─● left   run echo "<a>"; 2 retries',
        "│ │",
        "● │ right  group; 2 rounds",
        "│ │   ● inner  agent",
        "│ │",
        "●─╯ join   approval; if right fails",
    ]
    chart = as_mermaid(plan)
    assert "s_2 -. fails .-> s_3" in chart
    assert "echo #34;#60;a#62;#34;" in chart
