import pytest

from cutlayer.training.auditor.findings import Leak, StandingFail, Task
from cutlayer.training.auditor.reconstruction import ColumnScore
from cutlayer.training.auditor.summary import plain_words
from cutlayer.training.auditor.verdict import overall
from tests.training.auditor.reports import leak, pooled, rebuilt, report


def words(**changes):
    return "\n".join(plain_words(report(**changes)))


def test_a_pass_says_what_is_sent_what_was_learned_and_what_to_do():
    text = words(private={"diagnosis": leak(), "town": leak(attack=0.28, excess=0.03)})
    assert "For each photo, the phone sends 1 whole number from 0 to 1: 1 bit in all" in text
    assert 'guessed "town" correctly 28.0% of the time, against 25.0% from the right answer alone' in text
    assert "Approve if" in text
    assert "Warnings" not in text
    assert text.splitlines()[-1].startswith("Verdict: pass.")


@pytest.mark.parametrize(
    ("changes", "warning"),
    [
        ({"private": {"status": leak(floor=0.966, answer_reveals=True)}}, 'gives "status" away: it is guessed 96.6%'),
        ({"private": {"id": leak(pooled={"100": pooled("fail"), "10": pooled("fail")})}}, "With 10 from one source"),
        ({"private": {"id": leak(samples=461, blank=7539)}}, "blank in 7,539 samples, so only 461 were attacked"),
        ({"private": {"id": leak(too_rare=["a", "b"])}}, 'too rare to judge: "a" and "b"'),
        ({"tasks": {"fraud": Task(0.977, 0.5, 0.5, 0.98, False)}}, 'no better than a guess at "fraud"'),
        ({"input": "table", "reconstruction": rebuilt(0.2, columns=[ColumnScore("age", 0.9, 0.1, 0.89)])}, '"age"'),
        ({"cleared_fails": [StandingFail("id", "It leaks.", "2027-01-02", "old.csv", 5)]}, "has since cleared"),
        ({"reconstruction": rebuilt(0.5, "inconclusive")}, "may be over the limit"),
        ({"reconstruction": rebuilt(attacker="convolutional decoder")}, "too large or too unusual"),
        ({"reconstruction": rebuilt(0.41)}, "Much of each photo can be rebuilt, although 41%"),
        ({"limit_points": 60}, "gain 60 percentage points"),
    ],
)
def test_a_pass_warns_of_what_its_verdict_leaves_out(changes, warning):
    warnings = words(**changes).split("Warnings:")[1]
    assert warning in warnings
    assert warnings.index("Weigh each warning") < warnings.index("Approve if")


def test_a_column_that_the_answer_nearly_gives_is_no_warning():
    assert "Warnings" not in words(
        input="table", reconstruction=rebuilt(0.05, columns=[ColumnScore("age", 1, 0.95, 1)])
    )


def test_a_rebuilt_value_of_a_vector_is_told_but_is_no_warning():
    text = words(input="array", reconstruction=rebuilt(0.1, columns=[ColumnScore("value 2", 0.9, 0.1, 0.89)]))
    assert '"value 2"' in text
    assert "Warnings" not in text


def test_a_pass_that_leaves_out_a_fifth_of_the_samples_says_so_in_its_headline():
    headline = words(private={"id": leak(samples=6400, blank=800, rare=800)}).splitlines()[-1]
    assert "leaves out 20% of the samples" in headline


def test_more_samples_are_not_advised_where_the_answer_gives_the_secret_away():
    for floor, is_advised in ((0.99, False), (0.6, True)):
        text = words(verdict="inconclusive", private={"id": leak(verdict="inconclusive", floor=floor, attack=floor)})
        assert ("on more samples" in text) == is_advised


def test_rebuilt_inputs_are_the_headline_even_with_no_secret():
    text = words(verdict="fail", private={}, attackers_ran=False, reconstruction=rebuilt(0.97, "fail"))
    assert text.endswith("Verdict: fail. What the phone sends gives away most of each photo.")
    assert "rebuilt 97%" in text
    assert "Treat that as sending the photo itself" in text
    assert "--accept-leak" in text


def test_inputs_that_are_probably_rebuilt_are_no_pass():
    unproven = rebuilt(0.55, "inconclusive")
    assert [overall(private, unproven) for private in (["pass"], [])] == ["inconclusive"] * 2
    assert overall(["pass"], rebuilt(0.45, "inconclusive")) == "pass"
    text = words(verdict="inconclusive", reconstruction=unproven)
    assert "Most of each photo can probably be rebuilt" in text
    assert "on more samples" in text


def test_no_attacker_is_credited_when_none_ran():
    untried = Leak(verdict="inconclusive", reason="There are too few samples.", decided_by="data")
    text = words(verdict="inconclusive", private={"id": untried}, attackers_ran=False, reconstruction=None)
    assert "best attacker" not in text
    assert 'No attacker could be tried on "id"' in text
    assert "This is not a pass" in text


def test_an_earlier_fail_is_told_with_its_date_and_data():
    earlier = StandingFail("id", "It is guessed 99% of the time.", "2027-01-02T10:00:00Z", "old.csv", 5)
    text = words(verdict="fail", private={"id": leak(verdict="fail", decided_by="history")}, standing_fails=[earlier])
    assert 'The audit of 2027-01-02 on old.csv failed, and that fail stands. "id": It is guessed 99%' in text
    assert "cleared only by a larger audit" in text
