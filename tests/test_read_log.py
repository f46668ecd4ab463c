"""Reading logs, and matching them to priors. The truth is a tally in plain Python."""

import gzip
import json
from collections import Counter
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from hypothesis import given
from hypothesis import strategies as st

import cpsrl_ppl as cp
from cpsrl_ppl.spec.mdp_spec import make_spec

HEADER = "state,action,reward,next_state,terminated\n"
CLEAN = HEADER + "new,mail,1.5,café,false\ncafé,wait,-1200.25,new,false\nnew,mail,3,gone,true\n"


@pytest.fixture
def read(tmp_path):
    def read(text, **options):
        (tmp_path / "log.csv").write_bytes(text.encode())
        return cp.read_log(tmp_path / "log.csv", **options)

    return read


def frame(*rows):
    return pd.DataFrame(rows, columns=HEADER.strip().split(",")[: len(rows[0])])


def tally(experience):
    states, actions, counts = experience.space.states, experience.space.actions, experience.counts
    return {(states[s], actions[a], states[t]): counts[s, a, t] for s, a, t in np.argwhere(counts)}


def space(states, actions, terminal=None, support=None):
    S, A = (n if isinstance(n, int) else len(n) for n in (states, actions))
    names = (None if isinstance(n, int) else n for n in (states, actions))
    return make_spec(support or cp.Support.full(S, A), None, None, terminal, *names)


def assert_clean(experience):
    assert tally(experience) == {("new", "mail", "café"): 1, ("café", "wait", "new"): 1, ("new", "mail", "gone"): 1}
    assert experience.raw_rewards.values.tolist() == [1.5, -1200.25, 3]
    assert experience.space.terminal.tolist() == [name == "gone" for name in experience.space.states]


SEMICOLONS = CLEAN.replace(",", ";")
SAVED = {
    "clean": CLEAN,
    "Excel": "\ufeff" + CLEAN.replace("\n", "\r\n").replace("false", "FALSE") + ",,,,\r\n",
    "old Mac": CLEAN.replace("\n", "\r"),
    "tabs": CLEAN.replace(",", "\t"),
    "title": 'sep=,\n"Export, May"\n\n' + CLEAN,
    "header in words": CLEAN.replace(HEADER, "State , ACTION,Reward,Next State,Terminated\n"),
    "empty rows": CLEAN.replace("false\n", "false\n\n   \n"),
    "spaces and quotes": CLEAN.replace(",", ", ").replace("mail", '"mail"'),
    "trailing separator": CLEAN.replace("\n", ",\n"),
    "extra column": "".join(f"x,{line}\n" for line in CLEAN.splitlines()),
    "separate accent": CLEAN.replace("café", "cafe\u0301", 1),
    "decimal commas": SEMICOLONS.replace(".", ","),
    "thousands points": SEMICOLONS.replace(".", ",").replace("1200", "1.200"),
    "thousands commas": CLEAN.replace("-1200.25", '"−1,200.25"'),
}


@pytest.mark.parametrize("text", SAVED.values(), ids=SAVED)
def test_files_as_people_save_them(read, text):
    assert_clean(read(text))


def test_other_sources_and_column_names(tmp_path):
    (tmp_path / "log.csv.gz").write_bytes(gzip.compress(CLEAN.encode()))
    assert_clean(cp.read_log(tmp_path / "log.csv.gz"))
    table = pd.read_csv(tmp_path / "log.csv.gz").rename(columns={"state": "obs", "terminated": "done"})
    table.to_parquet(tmp_path / "log.parquet")
    for source in (table, tmp_path / "log.parquet"):
        assert_clean(cp.read_log(source, {"state": "obs", "terminated": "done"}))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("title\n\n" + CLEAN + '\n"two\nlines",a,1,b,0\na,b,n/a,c,0\n', "line 10, column 'reward': 'n/a'"),
        (CLEAN + "a,b,inf,c,0\n", "line 5, column 'reward'"),
        (CLEAN + "a,b,1,,0\n", "line 5, column 'next_state': the value is missing"),
        (CLEAN + "Total,,7,,\n", "line 5, column 'action'.*'Total'"),
        (CLEAN + "a,b,1,c,maybe\n", "line 5, column 'terminated': 'maybe'"),
        (CLEAN + "a,b,1,5,c,0\n", "line 5: 6 cells"),
        (HEADER + "a,b,1,5,c,0\n", "line 2: 6 cells"),
        (CLEAN + 'a,"b,1,c,0\nd,e,1,f,0\n', "line 5: a quote"),
        (CLEAN + "new,Mail,1,new,0\n", "'mail' looks like 'Mail'.*line 5"),
        (HEADER + 'a,b,"1,234",c,0\n', "line 2, column 'reward': '1,234' may mean 1234 or 1.234"),
        (HEADER.replace(",", ";") + "a;b;1.234;c;0\n", "may mean 1.234 or 1234"),
        (SEMICOLONS + "a;b;2,5;c;0\n", "line 5, column 'reward': '2,5'"),
        (CLEAN.replace("action", "move"), "no column 'action' among 'state', 'move'"),
        (CLEAN.replace("terminated", "state"), "two columns are called 'state'"),
        (HEADER, "no steps"),
        ("", "is empty"),
    ],
)
def test_a_bad_file_is_told_its_line_and_column(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_options_settle_what_is_ambiguous(read):
    text = HEADER + 'a,b,"1,234",A,0\n'
    assert read(text, decimal=",", exact_labels=True).raw_rewards.values == [1.234]
    assert read(text, decimal=".", exact_labels=True).raw_rewards.values == [1234]
    assert not read(CLEAN, columns={"terminated": None}).space.terminal.any()


@pytest.mark.parametrize("separator", ",;")
def test_rewards_may_be_true_or_false(read, separator):
    assert read("action,reward\na,TRUE\na,false\n".replace(",", separator)).raw_rewards.values.tolist() == [1, 0]


def test_a_bad_dataframe_is_told_its_row():
    with pytest.raises(ValueError, match="row y, column 'reward'"):
        cp.read_log(frame((0, 0, 1.0, 1), (1, 0, None, 0)).set_axis(["x", "y"]))


def test_labels_are_never_taken_for_missing_values_or_numbers(read):
    experience = read(HEADER + "NA,a,0,None,0\n007,a,0,7,0\n")
    assert tally(experience) == {("NA", "a", "None"): 1, ("007", "a", "7"): 1}
    assert tally(experience.within(space([7, "007", "None", "NA"], ["a"]))) == {
        ("NA", "a", "None"): 1,
        ("007", "a", 7): 1,
    }


@pytest.mark.parametrize("names", [("1.1", "1.10"), ("01", "1"), ("1e3", "1000"), ("true", "TRUE")])
def test_labels_that_differ_as_text_stay_apart(read, names):
    text = "state,action,reward,next_state\n{0},go,0,{1}\n{1},go,0,{0}\n".format(*names)
    experience = read(text, exact_labels=True)
    assert tally(experience).keys() == {(names[0], "go", names[1]), (names[1], "go", names[0])}


DATES = pd.to_datetime(["2020-01-01", "2020-01-02"])
EQUAL = {
    "tuples": ([(0, 0), (0, 1)], [tuple(np.array([0, 0])), (0.0, 1.0)]),
    "lists": ([(0, "a"), (0.5, "b")], [[0, "a"], "(0.5, 'b')"]),
    "signed zero": ([0.0, 1.0], [-0.0, 1.0]),
    "intervals": (pd.interval_range(0, 2), pd.interval_range(0.0, 2.0)),
    "resolutions": (DATES.as_unit("s"), DATES.as_unit("ns")),
    "dates": (DATES.date, DATES),
    "zones": (DATES.tz_localize("UTC"), DATES.tz_localize("UTC").tz_convert("Asia/Tokyo")),
    "large float32": (np.int32([2_000_000, 3_000_000]), np.float32([2e6, 3e6])),
    "widened float32": (np.float32([0.1, 0.2]), np.float32([0.1, 0.2]).astype(float)),
    "flags": ([False, True], [0.0, 1.0]),
    "decimals": ([Decimal("1.50"), Decimal("2.00")], [1.5, 2]),
    "unused categories": (pd.Categorical(["a", "c"], ["a", "b", "c"]), ["a", "c"]),
}


@pytest.mark.parametrize(("states", "same"), EQUAL.values(), ids=EQUAL)
def test_equal_values_are_one_label(states, same):
    log = pd.DataFrame({"state": states, "action": 0, "reward": 0, "next_state": same})
    assert cp.read_log(log).counts[:, 0].tolist() == [[1, 0], [0, 1]]


def in_every_format(columns, folder):
    arrow = pa.table(columns)
    pq.write_table(arrow, folder / "log.parquet")
    (folder / "log.jsonl").write_text("".join(json.dumps(row) + "\n\n" for row in arrow.to_pylist()))
    yield from (arrow, pl.DataFrame(columns), arrow.to_pandas(types_mapper=pd.ArrowDtype))
    yield from (folder / "log.parquet", folder / "log.jsonl")


def test_long_ids_survive_beside_blanks(tmp_path, read):
    a, b = 2**60 + 1, 2**60 + 3
    columns = {"state": [a, b], "action": [0, 0], "reward": [1, 2], "next_state": [b, None], "terminated": [0, 1]}
    expected = {(a, 0, b): 1, (b, 0, "(end of episode)"): 1}
    for source in in_every_format(columns, tmp_path):
        assert tally(cp.read_log(source)) == expected
    assert tally(read(f"{HEADER}{a},0,1,{b},0\n{b},0,2,,1\n")) == expected

    floats = pd.DataFrame(columns)
    floats.to_csv(tmp_path / "log.csv")
    floats.to_excel(tmp_path / "log.xlsx")
    for source in (floats, tmp_path / "log.csv", tmp_path / "log.xlsx"):
        with pytest.raises(ValueError, match="lost digits"):
            cp.read_log(source)


def test_lists_are_tuples_in_every_format(tmp_path):
    columns = {"state": [[12, 3]], "action": ["hit"], "reward": [0.5], "next_state": [[15, 3]]}
    for source in in_every_format(columns, tmp_path):
        experience = cp.read_log(source).within(space([(15, 3), (12, 3)], ["hit"]))
        assert tally(experience) == {((12, 3), "hit", (15, 3)): 1}


def test_workbooks_indexes_and_categories(tmp_path):
    (tmp_path / "log.csv").write_text(CLEAN, encoding="utf-8")
    table = pd.read_csv(tmp_path / "log.csv")
    table.to_excel(tmp_path / "log.xlsx", startrow=2, startcol=1, index=False)
    table.set_index("state").to_parquet(tmp_path / "log.parquet")
    categories = pl.read_csv(tmp_path / "log.csv").cast({"state": pl.Categorical, "action": pl.Enum(["wait", "mail"])})
    for source in (tmp_path / "log.xlsx", tmp_path / "log.parquet", categories):
        assert_clean(cp.read_log(source))


@pytest.mark.parametrize(
    ("name", "text", "message"),
    [
        ("log.jsonl", '{"action": 1, "reward": 1}\n[1]', "line 2: each line must be one JSON object"),
        ("log.jsonl", '{"action": 1, "reward": 1}\n\n{"action": 1}', "line 3, column 'reward'"),
        ("log.xlsx", CLEAN, "not a whole Excel workbook"),
    ],
)
def test_bad_files_of_other_kinds(tmp_path, name, text, message):
    (tmp_path / name).write_text(text, encoding="utf-8")
    with pytest.raises(ValueError, match=message):
        cp.read_log(tmp_path / name)


@pytest.mark.parametrize("separator", ";\t|")
def test_decimal_commas_in_any_column_and_with_any_separator(read, separator):
    text = "state;action;reward;probability\n2.500;0;1.500;1\n800;0;900;1\n".replace(";", separator)
    options = {"bins": {"state": [0, 1000, 3000]}, "columns": {"probability": "probability"}}
    for experience in (read(text, decimal=",", **options), read(text[:-2] + "0,5\n", **options)):
        assert experience.raw_rewards.values.tolist() == [1500, 900]
        assert experience.raw_rewards.pairs.tolist() == [1, 0]


def test_whole_numbers_are_indices_unless_huge():
    experience = cp.read_log(frame((10, 2, 1.0, 2.0), (2, 0, 0.0, 10.0)))
    assert np.argwhere(experience.counts).tolist() == [[2, 0, 10], [10, 2, 2]]
    assert np.argwhere(experience.within(space(20, 5)).counts).tolist() == [[2, 0, 10], [10, 2, 2]]
    assert tally(cp.read_log(frame((10**15, 0, 1.0, 3)))) == {(10**15, 0, 3): 1}


STATES, ACTIONS = ["NA", "a b", "é", "=1", 'q"', "x,y"], ["0.5", "go", "None"]
STEPS = st.tuples(*map(st.sampled_from, (STATES, ACTIONS, [-2.5, 0.0, 1.0, 7.25], STATES)))


@given(st.lists(STEPS, min_size=1), st.permutations(STATES), st.permutations(ACTIONS))
def test_any_log_lands_on_a_priors_own_indices(tmp_path_factory, steps, states, actions):
    path = tmp_path_factory.mktemp("logs") / "log.csv"
    frame(*steps).to_csv(path, index=False)
    experience = cp.read_log(path).within(space(states, actions))
    assert tally(experience) == Counter((s, a, t) for s, a, _, t in steps)
    for s, a in np.ndindex(experience.visits.shape):
        paid = np.array([step[2] for step in steps if step[:2] == (states[s], actions[a])])
        assert experience.raw_rewards.values[experience.raw_rewards.pairs == 3 * s + a].tolist() == paid.tolist()
        for moments, values in ((experience.rewards, paid), (experience.log_rewards, np.log(paid[paid > 0]))):
            expected = (len(values), values.mean(), len(values) * values.var()) if len(values) else (0, 0, 0)
            assert (moments.count[s, a], moments.mean[s, a], moments.sum_sq_dev[s, a]) == pytest.approx(expected)


@pytest.mark.parametrize(
    ("row", "target", "message"),
    [
        (("a", 0, 1, "c"), space(["a", "b"], 1), "state 'c', but the prior names only 'a', 'b'"),
        (("a", 0, 1, "b"), space(2, 1), "state 'a', but the prior has no state_names"),
        ((0, 3, 1, 1), space(2, 3), "action 3, .* indices 0 to 2"),
        ((-1, 0, 1, 1), space(2, 1), "state -1"),
        ((7, 0, 1, 7), space([7, "7"], 1), "names both 7 and '7'"),
        ((0, 0, 1, None, True), space(2, 1), "after state 0, action 0, but the prior has no terminal state"),
        ((0, 0, 1, None, True), space(3, 1, [0, 1, 1]), "could end it in 1 or 2"),
        ((1, 0, 1, 0), space(2, 1, [0, 1]), "the state is terminal"),
    ],
)
def test_a_log_that_does_not_match_the_prior(row, target, message):
    with pytest.raises(ValueError, match=message):
        cp.read_log(frame(row)).within(target)


def test_endings_reach_the_priors_terminal_state(read):
    """With a blank next state, an ordinary one, and the terminal one, in which the log then rests."""
    experience = read(HEADER + "0,0,1,,1\n0,0,2,1,1\n1,0,3,0,0\n1,0,4,2,1\n2,0,0,2,1\n")
    assert experience.space.terminal.tolist() == [False, False, True, True]
    aligned = experience.within(space(3, 1, [0, 0, 1]))
    assert tally(aligned) == {(0, 0, 2): 2, (1, 0, 0): 1, (1, 0, 2): 1}
    assert aligned.rewards.count.ravel().tolist() == [2, 2, 0]
    assert aligned.raw_rewards.values.tolist() == [1, 2, 3, 4]


def test_a_prior_that_ignores_an_ending_is_warned_of():
    with pytest.warns(UserWarning, match="episodes end at state 1"):
        cp.read_log(frame((0, 0, 1, 1, True))).within(space(2, 1))


def test_memory_follows_the_edges():
    states = np.arange(100_000)
    ring = pd.DataFrame({"state": states, "action": 0, "reward": 1.0, "next_state": np.roll(states, 1)})
    assert cp.read_log(ring).transition_counts.shape == (100_000, 1, 1)


def test_fit_learns_from_a_log_by_name(read):
    prior = cp.priors.dirichlet(
        3, 2, state_names=["gone", "new", "café"], action_names=["wait", "mail"], terminal=[1, 0, 0]
    )
    mdps = cp.fit(prior, read(CLEAN)).sample(2000)
    # Each bound is over 5 standard errors: a false failure has probability under 1e-6.
    assert mdps.transitions[:, 1, 1].mean(0) == pytest.approx([0.4, 0.2, 0.4], abs=0.025)
    assert mdps.mean_rewards[:, 1, 1].mean() == pytest.approx(4.5 / 3, abs=0.07)


def test_a_services_record_is_told_apart_from_a_log():
    with pytest.raises(ValueError, match=r"SQLite database.*steps\(\)"):
        cp.read_log(Path(__file__).parent / "fixtures" / "record-1.sqlite")


def test_a_log_of_several_blocks_has_the_moments_and_counts_of_all_its_rows():
    rng, N = np.random.default_rng(0), 300_000
    log = pd.DataFrame({name: rng.integers(3, size=N) for name in ("state", "action", "next_state")})
    log = log.assign(reward=rng.normal(1e6, size=N), state=pd.Categorical(np.append(log["state"][1:] % 2, 2)))
    experience, pairs = cp.read_log(log), log.groupby(["state", "action"], observed=False)["reward"]
    np.testing.assert_array_equal(experience.counts.sum(-1).ravel(), pairs.size())
    np.testing.assert_allclose(experience.rewards.mean.ravel(), pairs.mean().fillna(0), rtol=1e-13)
    squares = (pairs.var(ddof=0) * pairs.size()).fillna(0)
    np.testing.assert_allclose(experience.rewards.sum_sq_dev.ravel(), squares, rtol=1e-8)
