"""Logs with units and times, and bandit logs. The truth is the histories from which each table is written."""

import argparse
import itertools
import warnings
from collections import Counter

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

import cpsrl_ppl as cp
from cpsrl_ppl.cli import reading
from cpsrl_ppl.logs.log import read_steps
from cpsrl_ppl.spec.labels import END


def table(header, *rows, **constants):
    return pd.DataFrame(rows, columns=header.split()).assign(**{"action": "go", "reward": 1.0} | constants)


def moves(log):
    names = log.state_names
    return Counter((names[s], names[t]) for s, t in zip(log.steps.states, log.steps.next_states, strict=True))


def starts(log):
    parts = [(log.steps.states, log.first)] + (
        [(log.unfinished.states, log.unfinished.first)] if log.unfinished else []
    )
    return Counter(log.state_names[s] for states, first in parts for s in states[first])


def everything(log):
    log = log.sorted()
    arrays = dict(enumerate(log.steps[:4])) | log.context()
    if log.unfinished:
        arrays |= {f"last {name}": array for name, array in vars(log.unfinished).items() if array is not None}
    return {name: array.tolist() for name, array in arrays.items()}, log.state_names, log.action_names, log.notes


CORE = ["state", "action", "reward"]
COLUMNS = ["unit", "episode", "time", "step", *CORE, "next_state", "terminated", "probability"]
STEP = st.tuples(st.sampled_from("abc"), st.sampled_from("xy"), st.sampled_from([0.0, 1.5]))
EPISODE = st.tuples(st.lists(STEP, min_size=1, max_size=4), st.booleans())
UNITS = st.lists(st.lists(EPISODE, min_size=1, max_size=3), min_size=1, max_size=3)


def written(units):
    """With every role. Episode numbers restart in each unit, and each unit starts on a day of its own."""
    rows = []
    for unit, episodes in enumerate([[([("a", "x", 0.0), ("b", "y", 1.5)], False)], *units]):
        day = pd.Timestamp("2024-02-27") + pd.Timedelta(days=unit)
        for episode, (steps, ends) in enumerate(episodes):
            for step, (state, action, reward) in enumerate(steps):
                last = step == len(steps) - 1
                after = None if last and ends else "cut" if last else steps[step + 1][0]
                rows.append(
                    (f"u{unit}", episode, day, step, state, action, reward, after, last and ends, 1 / (step + 1))
                )
                day += pd.Timedelta(days=1)
    return pd.DataFrame(rows, columns=COLUMNS)


@settings(max_examples=40, deadline=None)
@given(UNITS, st.sampled_from([[], ["episode"], ["time"], ["step"]]), st.booleans(), st.integers(0, 99))
def test_shuffled_rows_give_back_their_histories(units, dropped, derive, seed):
    full = written(units)
    log = read_steps(full.drop(columns=dropped + ["next_state"] * derive).sample(frac=1, random_state=seed)).sorted()
    full["number"], cut = (full.step == 0).cumsum() - 1, (full.next_state == "cut") & derive
    if derive:  # some endings are set apart as well, to match the rows that were cut off
        cut |= full.terminated & full.number.isin(log.unfinished.episodes)
    kept = full[~cut]
    assert [log.state_names[s] for s in log.steps.next_states] == kept.next_state.fillna(END).tolist()
    for part, record, rows in [(log, log.steps, kept)] + [(log.unfinished, log.unfinished, full[cut])] * derive:
        assert [log.state_names[s] for s in record.states] == rows.state.tolist()
        assert [log.action_names[a] for a in record.actions] == rows.action.tolist()
        assert record.rewards.tolist() == rows.reward.tolist()
        assert [f"u{unit}" for unit in part.units] == rows.unit.tolist()
        assert part.episodes.tolist() == rows.number.tolist()
        assert part.first.tolist() == (rows.step == 0).tolist()
        assert part.probabilities.tolist() == rows.probability.tolist()
        if "time" not in dropped:
            assert part.times.tolist() == (rows.time - full.time.min()).dt.days.tolist()


@settings(max_examples=80, deadline=None)
@given(UNITS, st.sets(st.sampled_from([name for name in COLUMNS if name not in CORE])), st.integers(0, 99))
def test_any_order_of_any_columns_gives_one_result_or_a_message(units, dropped, seed):
    def outcome(frame):
        try:
            return everything(read_steps(frame))
        except ValueError:
            return "refused"

    frame = written(units).fillna({"next_state": "end"}).drop(columns=list(dropped))
    assert outcome(frame) == outcome(frame.sample(frac=1, random_state=seed))


def test_true_and_one_are_the_same_state_in_either_order():
    frame = table("state", [True], [1], [False])
    assert read_steps(frame).state_names == read_steps(frame[::-1]).state_names == (0, 1, END)


def test_a_cut_off_is_no_ending_and_numbering_keeps_it_aligned():
    panel = table("unit time state", (7, 0, 2), (7, 1, 5), (8, 3, 9), action=3, reward=[1, 2, 4])
    log = read_steps(panel).numbered()
    assert (moves(log), log.terminal.any(), log.marks_endings) == ({(2, 5): 1}, False, False)
    assert (log.unfinished.states.tolist(), log.unfinished.actions.tolist()) == ([5, 9], [3, 3])
    assert (log.units.tolist(), log.unfinished.units.tolist()) == ([0], [0, 1])
    assert "in 2 of its rows" in log.notes[0]
    assert cp.read_log(panel).raw_rewards.values.tolist() == [1]


@pytest.mark.parametrize("marked", [[0, 1, 0], [0, 0, 1], [0, 1, 1]])
def test_a_last_row_may_show_only_the_final_state(marked):
    rows = [(0, "a", "go", 1), (1, "b", "go", 1), (2, "gone", None, None)]
    log = read_steps(pd.DataFrame(rows, columns=["time", "state", "action", "reward"]).assign(terminated=marked))
    assert moves(log) == {("a", "b"): 1, ("b", "gone"): 1}
    assert (log.terminal.tolist(), log.unfinished, log.units) == ([False, False, True], None, None)


MONTHS = pd.date_range("2023-11-01", periods=4, freq="MS")
DAYS = pd.date_range("2024-03-29", periods=4)  # Europe's clocks change on the third
BUSINESS = pd.bdate_range("2024-03-28", periods=4)
TIMES = {
    "months": MONTHS,
    "month ends": pd.date_range("2024-01-31", periods=4, freq="ME").date,
    "periods": MONTHS.to_period("M"),
    "any day of the month": ["2024-01-30", "2024-02-02", "2024-03-28", "2024-04-01"],
    "weeks": pd.date_range("2023-12-18", periods=4, freq="7D").strftime("%G-W%V"),
    "business days": BUSINESS,
    "zoned business days": BUSINESS.tz_localize("Asia/Tokyo"),
    "business days with offsets": BUSINESS.strftime("%Y-%m-%dT00:00:00+09:00"),
    "summer time": DAYS.tz_localize("Europe/Paris").astype(str),
    "the repeated hour": pd.date_range("2024-10-27 01:00", periods=4, freq="h", tz="Europe/Paris").astype(str),
    "quarters": ["Q3 2023", "Q4 2023", "Q1 2024", "Q2 2024"],
    "bare months": ["March", "April", "May", "June"],
    "ordered": pd.Categorical(["low", "mid", "high", "top"], ["low", "mid", "high", "top"], ordered=True),
    "words": ["week 8", "week 9", "week 10", "week 11"],
    "tenths": [0.1, 0.2, 0.1 + 0.2, 0.4],
    "decimal commas": ["9,5", "10", "10,5", "11"],
    "nanoseconds": [str(2**60 + i) for i in range(4)],
    "durations": pd.to_timedelta([0, 5, 10, 15], "min"),
    **{
        form: MONTHS.strftime(form)
        for form in ["%Y-%m", "%Y%m", "%m/%Y", "%m.%Y", "%b %Y", "%b-%y", "%Y/%m", "%d/%m/%Y"]
    },
    **{
        form: DAYS.strftime(form)
        for form in ["%Y%m%d", "%d.%m.%y", "%m/%d/%Y %I:%M %p", "%d %B %Y", "%b %d, %Y", "%d-%b-%y"]
    },
}


@pytest.mark.parametrize("times", TIMES.values(), ids=TIMES)
def test_times_as_people_keep_them(times):
    panel = table("state", *"abcd", time=times, unit=1).iloc[[2, 0, 3, 1]]
    assert moves(read_steps(panel)) == {("a", "b"): 1, ("b", "c"): 1, ("c", "d"): 1}


@pytest.mark.parametrize("times", [MONTHS, DAYS, BUSINESS, [1, 2, 3, 4], MONTHS.strftime("%Y%m")])
def test_a_missing_row_is_a_gap_on_every_clock(times):
    whole = table("state", *"abcd", time=times)
    with pytest.raises(ValueError, match=f"unit 2 goes from {times[1]} to {times[3]}.*gap"):
        cp.read_log(pd.concat([whole.assign(unit=1), whole.assign(unit=2).drop(2)]))


@pytest.mark.parametrize(
    ("frame", "message"),
    [
        (table("unit time state", (4, 0, "a"), (4, 1, "b"), (4, 1, "c")), "unit 4 has the time 1 twice"),
        (table("time state", (0, "a"), (0, "b"), (1, "c")), "twice.*several units.*'next_state': None"),
        (table("time state", (0, "a"), (1, "b"), (9, "c")), "from 1 to 9.*'next_state': None"),
        (table("time step state", *[(t, t // 2, "a") for t in range(6)]), "from 1 to 1.*several units"),
        (table("unit state", (1, "a"), (1, "b")), "no time by which to order.*'next_state': None"),
        (table("unit time tier", (1, 0, "a"), (1, 1, "b")), "no column 'state'.*'tier'.*'state': None"),
        (table("state next_obs", ("a", "b")), "has 'next_obs'"),
        (table("obs next_state", ("a", "b")), "no column 'state'"),
        (table("state terminated", ("a", True), ("b", False)), "row 1, column 'terminated': the episode goes on"),
        (table("unit time state", (1, 0, "a"), (None, 1, "b")), "row 1, column 'unit': the value is missing"),
        (table("time state", ("2024-01-01", "a"), (" ", "b")), "row 1, column 'time': the value is missing"),
        (table("time state", (0, "a"), (1, "b"), reward=[None, 1]), "row 0, column 'reward': the value is missing"),
        (table("time state", ("01/02/2024", "a"), ("02/01/2024", "b")), "its day or its month first"),
        (table("time state", ("13/01/2024", "a"), ("01/14/2024", "b")), "is not a number, or a date"),
        (table("time state", ("December", "a"), ("January", "b")), "a date with a year"),
        (table("time state", ("23:00", "a"), ("00:00", "b")), "a date with a year"),
        (table("time state", ("t-2", "a"), ("t-1", "b")), "'t-2' is not a number"),
        (table("time state", ("Mon 01/02/2024", "a"), ("Tue 02/01/2024", "b")), "its day or its month first"),
        (table("unit time state", (2.0**60, 0, "a"), (2.0**60, 1, "b")), "lost digits"),
        (table("probability", [1], [0]), "row 1, column 'probability'.*but is 0"),
        (table("probability", [1.5]), "at most 1, but is 1.5"),
        (table("probability", [1], [None]), "but is missing"),
    ],
)
def test_what_cannot_be_known_gets_its_cause(frame, message):
    with pytest.raises(ValueError, match=message):
        read_steps(frame)


def test_a_step_column_allows_any_waits():
    log = read_steps(table("Time STEP state", (0, 1, "a"), (1, 2, "b"), (50, 3, "c")))
    assert moves(log) == {("a", "b"): 1, ("b", "c"): 1}


def test_bandit_logs():
    visits = table("unit time state", (1, 0, "a"), (1, 7, "b"), (1, 7, "a"), (2, 7, "a"))
    for log in (read_steps(visits[["state", "action", "reward"]]), read_steps(visits, {"next_state": None})):
        assert (moves(log), starts(log)) == ({("a", END): 3, ("b", END): 1}, {"a": 3, "b": 1})
        assert (log.marks_endings, sorted(log.episodes)) == (True, [0, 1, 2, 3])
    stateless = read_steps(visits.drop(columns="state"))
    assert (moves(stateless), stateless.units.tolist()) == ({("(all)", END): 4}, [0, 0, 0, 1])
    assert "'tier'" in read_steps(table("tier", "a")).notes[-1]


def test_a_contradicted_next_state_breaks_the_episode():
    """At time 2 by a reset, and at time 5 by a missing row."""
    rows = [(0, "a", "b"), (1, "b", "c"), (2, "a", "b"), (3, "b", "c"), (5, "d", "e")]
    log = read_steps(table("time state next_state", *rows, unit=1))
    assert (log.episodes.tolist(), starts(log)) == ([0, 0, 1, 1, 2], {"a": 2})
    assert "In 2 of the rows" in log.notes[0]
    nobodys = read_steps(table("time state next_state", *rows))  # these could as well be several units, interleaved
    assert (nobodys.episodes, nobodys.first) == (None, None)
    assert "does not put the rows in order" in nobodys.notes[0]
    assert read_steps(table("time state next_state", *rows[:2])).episodes.tolist() == [0, 0]


def test_whole_steps_need_no_order():
    rows = [(0, "a", "b"), (0, "c", "d"), (1, "b", "a"), (1, "d", "c")]
    ticks, counted = (read_steps(table(f"{role} state next_state", *rows)) for role in ("time", "step"))
    assert (len(ticks), ticks.first, ticks.times.tolist()) == (4, None, [0, 0, 1, 1])
    assert (starts(counted), counted.episodes) == ({"a": 1, "c": 1}, None)
    units = read_steps(table("unit state next_state", *rows))
    assert (units.episodes.tolist(), units.first) == ([0, 0, 1, 1], None)


def test_a_column_that_only_shares_a_roles_name():
    frame = table("time state next_state", ("morning", "a", "b"), ("night", "b", "a"))
    with pytest.warns(UserWarning, match="'morning'.*ignored"):
        assert read_steps(frame).times is None
    with pytest.raises(ValueError, match="'morning'"):
        read_steps(frame, {"time": "time"})
    with warnings.catch_warnings(action="error"):
        assert read_steps(frame, {"time": None}).notes == ()
        assert cp.read_log(frame.assign(probability=30)).visits.sum() == 2


def test_long_unit_ids_stay_apart(tmp_path):
    panel = table("unit time state", *[(2**63 + unit, time, "ab"[unit]) for unit in (0, 1) for time in (0, 1)])
    panel.to_csv(tmp_path / "log.csv", index=False)
    for source in (panel, panel.set_index(["unit", "time"]), tmp_path / "log.csv"):
        assert moves(read_steps(source)) == {("a", "a"): 1, ("b", "b"): 1}


FLEET = table("time tier miles", (0, "gold", 10_000), (1, "gold", 7), (2, "tin", 5000), (3, "tin", 20_000))
EDGES = {"miles": [0, 5000, 10_000, 15_000, 17_000, 20_000]}


def test_bins_sort_by_value_and_only_those_that_occur_are_states():
    log = read_steps(FLEET, {"state": "miles"}, bins=EDGES)
    assert log.state_names == ("[0, 5000)", "[5000, 10000)", "[10000, 15000)", "[17000, 20000]")
    assert (log.steps.states.tolist(), log.steps.next_states.tolist()) == ([2, 0, 1], [0, 1, 3])
    meant = [log.state_index(label) for label in (4999.5, "5000", "[10000, 15000)", 20_000, 16_000, -1, "gold")]
    assert meant == [0, 1, 2, 3, None, None, None]


def test_several_state_columns():
    derived = read_steps(FLEET, {"state": ["tier", "miles"]}, bins=EDGES)
    both = FLEET.assign(t=FLEET.tier.shift(-1), m=FLEET.miles.shift(-1)).dropna()
    given = read_steps(both, {"state": ["tier", "miles"], "next_state": ["t", "m"]}, bins=EDGES)
    path = [("gold", "[10000, 15000)"), ("gold", "[0, 5000)"), ("tin", "[5000, 10000)"), ("tin", "[17000, 20000]")]
    assert moves(derived) == moves(given) == Counter(itertools.pairwise(path))
    assert (derived.state_columns, list(derived.state_bins)) == (("tier", "miles"), ["miles"])
    for label in (path[2], str(path[2]), ("tin", 6000), "tin, 6000", "tin,[5000, 10000)", "('tin', 6000.5)"):
        assert derived.state_names[derived.state_index(label)] == path[2]
    assert derived.state_index("tin") is derived.state_index(("gold", 6000)) is None


@given(st.lists(st.floats(-1e9, 1e9), min_size=12, max_size=12, unique_by=lambda x: x + 0.0))
@settings(max_examples=40, deadline=None)
def test_a_count_of_bins_fills_them_equally(values):
    log = read_steps(table("state", *values), bins={"state": 4})
    assert log.steps.states.tolist() == [sorted(values).index(value) // 3 for value in values]
    assert [log.state_index(value) for value in values] == log.steps.states.tolist()


def test_bins_with_ties_fractions_and_actions():
    assert read_steps(table("state", *[0] * 20, 3, 8, 14), bins={"state": 2}).state_names[:2] == ("[0, 3)", "[3, 14]")
    log = read_steps(table("state", "a", "a", action=np.float32([0.3, 0.7])), bins={"action": np.arange(0, 1, 0.1)})
    assert (log.action_names, log.action_index(0.75)) == (("[0.3, 0.4)", "[0.7, 0.8)"), 1)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"bins": {"miles": [0, 15_000]}}, "row 3, column 'miles': 20000 lies outside the bins"),
        ({"bins": {"miles": [5, 1]}}, "increasing edges"),
        ({"bins": {"miles": 0}}, "must be a count"),
        ({"bins": {"tier": 3}}, "bins names 'tier', but .* 'miles', 'action'"),
        ({"initial": 8}, "initial names 8, which is not among the states: 7, 5000"),
        ({"initial": {7: -1, 5000: 2}}, "none negative"),
        ({"initial": [0.5, 0.5]}, "each of the 4 states"),
    ],
)
def test_bad_bins_and_starts(options, message):
    with pytest.raises(ValueError, match=message):
        cp.read_log(FLEET, {"state": "miles"}, **options)


@pytest.mark.parametrize(
    ("initial", "expected"),
    [
        ("[5000, 10000)", [0, 1, 0, 0]),
        (0, [1, 0, 0, 0]),
        ({1: 1, 2: 2, 19_000: 1}, [0.75, 0, 0, 0.25]),
        (pd.Series({12_000: 3, 0: 1}), [0.25, 0, 0.75, 0]),
        (np.array([0, 0.5, 0.5, 0]), [0, 0.5, 0.5, 0]),
    ],
)
def test_initial(initial, expected):
    assert cp.read_log(FLEET, {"state": "miles"}, bins=EDGES, initial=initial).space.initial.tolist() == expected


def test_measurements_are_not_taken_for_labels():
    rng = np.random.default_rng(0)
    for values in (rng.normal(size=200), rng.integers(400_000, size=200)):
        with pytest.raises(ValueError, match=r"column 'x' holds .* bins=\{'x'"):
            cp.read_log(table("x", *values), {"state": "x"})
        assert len(read_steps(table("state", *values), exact_labels=True)) == 200
    for labels in (rng.integers(500, size=200), rng.integers(2**62, size=200), np.arange(200) % 60 / 7):
        assert len(read_steps(table("state", *labels)).state_names) == len(set(labels)) + 1


def typed(line):
    parser = argparse.ArgumentParser()
    reading.add_arguments(parser)
    return reading.options(parser.parse_args(line.split()))


def test_the_command_line():
    line = "--column state=a,b --column state=c --column time= --bins a=3 --bins b=-inf,0,2.5 --bins c=0:0.3:0.1"
    assert typed(f"{line} --initial x=y --initial z=3 --decimal ,") == {
        "columns": {"state": ["a", "b", "c"], "time": None},
        "bins": {"a": 3, "b": [-np.inf, 0, 2.5], "c": [0, 0.1, 0.2, 0.3]},
        "initial": {"x=y": 1, "z": 3},
        "decimal": ",",
        "exact_labels": False,
    }
    for bad in ("--bins 3", "--bins a=0:10:3", "--bins a=0:1:0", "--bins a=x", "--column state"):
        with pytest.raises(ValueError, match=f"{bad.split()[0]} takes"):
            typed(bad)
