import pytest
from lossgap.errors import BadInput
from lossgap.importing.arithmetic import calculate
from lossgap.importing.shell import Script
from lossgap.importing.unknowns import shown


def last_command(text, **variables):
    return [shown(word) for word in Script(text, variables).commands[-1]]


@pytest.mark.parametrize(
    ("text", "words"),
    [
        ("A='1 2'; run $A \"$A\" '$A' \\$A", ["1", "2", "1 2", "$A", "$A"]),
        ('A=1; B=2; run "$A $B" "x${A}y" --a=$B', ["1 2", "x1y", "--a=2"]),
        ('A="--x 1\n  --y 2"; A+=" --z"; run $A', ["--x", "1", "--y", "2", "--z"]),
        ('A=(a "b c"); A+=(d); run "${A[@]}" ${A[1]}', ["a", "b c", "d", "b", "c"]),
        ('E=; run ${E:-a} ${E-b} ${U:=c} $U ${U:+d} ${N:+e} ${N:-"f"}', ["a", "c", "c", "d", "f"]),
        ("N=6; run $((N * 2 + ${N} / 4)) $((M + 1))", ["13", "${M}"]),
        ("run $UNSET $(date) `date` ${PWD##*/}", ["${UNSET}", *["${(...)}"] * 3]),
        ("A=1; if [ $A -gt 1 ]; then B=x; elif [ -z $C ]; then B=y; else B=z; fi; run $B", ["y"]),
        ('A=1; [ "$A" != 1 ] && B=x; [[ $A == 2 ]] || C=y; run ${B:-no} $C', ["no", "y"]),
        ("M=8B; case $M in 1B) L=1;; *B) L=2;; *) L=3;; esac; run $L", ["2"]),
        ('f() { run $1 "$@"; }; f a b', ["a", "a", "b"]),
        ('A="run \'x|y\' 2"; srun -l bash -c "$A"', ["x|y", "2"]),
        ('A="run Et\\|tL"; eval $A', ["Et|tL"]),
        ("$ run --a 1 \\ \n --b\u00a02 \\", ["--a", "1", "--b", "2"]),
        ("```bash\nrun --a 1\n--b 2\n```", ["--a", "1", "--b", "2"]),
        ("X=1 run --a > log --b 2", ["--a", "--b", "2"]),
    ],
)
def test_words_are_those_that_bash_would_pass(text, words):
    assert last_command(text) == ["run", *words]


def test_a_given_variable_wins_over_the_script():
    assert last_command("A=$(nproc); run $A $1", A="4", **{"1": "x"}) == ["run", "4", "x"]


def test_what_was_assumed_is_said():
    notes = Script('source env.sh; if [ -n "$FP8" ]; then A=1; fi', {}).notes
    assert notes == ["`source env.sh` was not followed", "a condition took $FP8 as empty"]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("A=1\nrun 'open", "line 2 is not readable as shell"),
        ("A=xx\n" + "A=$A$A\n" * 40, "grows past"),
        ("f() { f; }; f", "nested too deeply"),
    ],
)
def test_a_script_that_cannot_be_followed_is_refused(text, message):
    with pytest.raises(BadInput, match=message):
        Script(text, {})


@pytest.mark.parametrize(
    ("text", "value"),
    [
        ("([0]*2+[1]*3)", [0, 0, 1, 1, 1]),
        ("4", 4),
        ("[1]*10000000000", None),
        ("9**9**9", None),
        ("print(1)", None),
    ],
)
def test_patterns_are_worked_out_within_limits(text, value):
    assert calculate(text) == value
