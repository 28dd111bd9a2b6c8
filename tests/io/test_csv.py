import gzip
import pickle
import re

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from numpy.testing import assert_allclose, assert_array_equal

import fastq as fq
from tests.model.reference import assert_same_model, optimal_v

HEADER = "state,action,next_state,probability,reward"
CLEAN = f"""{HEADER},terminated
0,0,0,0.25,1.5,0
0,0,1,0.75,-2,0
0,1,2,1,1250.5,1
1,0,0,1,0,0
1,1,2,1,3,0
2,1,0,1,-1,0
"""


@pytest.fixture
def read(tmp_path):
    def read(text, name="model.csv"):
        (tmp_path / name).write_bytes(text if isinstance(text, bytes) else text.encode())
        return fq.load(tmp_path / name, gamma=0.9)

    return read


def cellwise(change, columns=range(6), text=CLEAN):
    header, *rows = (line.split(",") for line in text.splitlines())
    rows = [[change(cell) if i in columns else cell for i, cell in enumerate(row)] for row in rows]
    return "".join(",".join(row) + "\n" for row in [header, *rows])


def linewise(change):
    return "".join(change(number, line) + "\n" for number, line in enumerate(CLEAN.splitlines()))


EUROPEAN = CLEAN.replace(",", ";").replace(".", ",")
VARIANTS = {
    "byte-order mark": "\ufeff" + CLEAN,
    "CRLF": CLEAN.replace("\n", "\r\n"),
    "CR": CLEAN.replace("\n", "\r"),
    "no last newline": CLEAN.strip(),
    "tabs": CLEAN.replace(",", "\t"),
    "aligned by spaces": linewise(lambda _, line: "".join(cell.rjust(12) for cell in line.split(","))),
    "semicolons": CLEAN.replace(",", ";"),
    "decimal commas": EUROPEAN,
    "decimal commas and tabs": EUROPEAN.replace(";", "\t"),
    "decimal commas in quotes": cellwise(lambda cell: '"' + cell.replace(".", ",") + '"'),
    "thousands": CLEAN.replace("1250.5", '"1,250.5"'),
    "European thousands": EUROPEAN.replace("1250", "1.250"),
    "thin spaces": EUROPEAN.replace("1250", "1\u202f250"),
    "percentages": cellwise(lambda cell: f"{float(cell):.0%}", [3]),
    "ratios": CLEAN.replace("0.25", "1/4").replace("0.75", "3/4"),
    "exponents": cellwise(lambda cell: f"{float(cell):.8E}"),
    "minus signs": CLEAN.replace("-", "\u2212"),
    "upper case": CLEAN.upper(),
    "worded header": CLEAN.replace("next_state", "Next State").replace("terminated", "Done"),
    "CRAAM": CLEAN.replace("state,action,next_state", "idstatefrom,idaction,idstateto"),
    "spaces": CLEAN.replace(",", " , "),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', CLEAN),
    "quotes after spaces": re.sub(r"[^,\n]+", r' "\g<0>"', CLEAN),
    "columns reversed": linewise(lambda _, line: ",".join(line.split(",")[::-1])),
    "rows in another order": "".join(CLEAN.splitlines(True)[i] for i in (0, 6, 1, 5, 2, 4, 3)),
    "index column": linewise(lambda number, line: f"{number or ''},{line}"),
    "notes": linewise(lambda number, line: line + (',"a, ""b""\nc"' if number else ",note")),
    "trailing commas": CLEAN.replace("\n", ",\n"),
    "title": 'The 5" reward model, by state; draft\n,,,\n\n' + CLEAN,
    "sep line": "sep=;\n" + EUROPEAN,
    "empty rows": CLEAN.replace("\n", "\n\n,,,,,\n  \n"),
    "comments": CLEAN.replace("1,0,0,1,0,0", "# the second state\n1,0,0,1,0,0"),
    "ids as floats": cellwise(lambda cell: cell + ".0", range(3)),
    "ids with decimal commas": re.sub(r"(?m)^(\d);", r"\1,0;", EUROPEAN),
    "truth words": cellwise({"0": "FALSE", "1": "True"}.get, [5]),
    "blank for false": cellwise({"0": "", "1": "yes"}.get, [5]),
}


def test_the_clean_file(read):
    mdp = read(CLEAN)
    assert_array_equal(mdp.allowed, [[True, True], [True, True], [False, True]])
    assert_allclose(optimal_v(mdp), [1250.5, 0.9 * 1250.5, 0.9 * 1250.5 - 1])
    assert_array_equal(np.transpose(list(mdp.outcomes().values())), np.loadtxt(CLEAN.splitlines()[1:], delimiter=","))


@pytest.mark.parametrize("text", VARIANTS.values(), ids=VARIANTS)
def test_a_file_as_people_save_it_is_the_clean_one(read, text):
    assert_same_model(read(text), read(CLEAN))


def test_ids_from_one_become_names(read):
    mdp = read(cellwise(lambda cell: str(int(cell) + 1), range(3)), "model.txt")
    assert_same_model(mdp, read(CLEAN).replace(state_names=[1, 2, 3], action_names=[1, 2]))


@pytest.mark.parametrize(
    "names", [("low", "Höhe", "a b"), ("3", "007", "done"), ("inf", "NA", "#1"), ("=A1", "x", "X")]
)
def test_named_states_are_numbered_as_first_seen(read, names):
    text = cellwise({"0": " wait", "1": "go "}.get, [1], cellwise(lambda cell: names[int(cell)], [0, 2]))
    assert_same_model(read(text), read(CLEAN).replace(state_names=names, action_names=["wait", "go"]))


def test_decimal_commas_leave_names_alone(read):
    mdp = read(HEADER.replace(",", ";") + "\na,b;c.d;a,b;0,5;1\na,b;c.d;a,b;0,5;2,5\n;;;;\n")
    assert (mdp.state_names, mdp.action_names, mdp.rewards) == (("a,b",), ("c.d",), 1.75)


def test_a_state_that_only_ends_episodes_needs_no_rows(read):
    assert_array_equal(read(f"{HEADER},terminated\nhere,go,goal,1,5,true\n").terminal, [False, True])


def test_an_action_in_no_row_is_forbidden(read):
    assert_array_equal(read(f"{HEADER}\n0,0,0,1,1\n0,2,0,1,1\n").allowed, [[True, False, True]])


def test_the_rest_of_the_file_settles_what_a_separator_means(read):
    assert read(f"{HEADER}\n0,0,0,1,1.250").rewards == 1.25
    assert read(f"{HEADER}\n0;0;0;0.5;1.250\n0;0;0;0.5;1.250".replace(",", ";")).rewards == 1.25
    assert read(HEADER.replace(",", ";") + "\n0;0;0;0,5;1.250\n0;0;0;0,5;1.250").rewards == 1250


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "has no header"),
        ("0,0,0,1,1\n", "has no header"),
        (HEADER + "\n\n", "no rows"),
        (CLEAN.replace("reward", "cost"), "line 1: the header has no column 'reward'"),
        (CLEAN.replace("terminated", "Reward"), "line 1: two columns hold the reward"),
        (CLEAN.replace("terminated", "terminal"), "line 1: call the column 'terminal' 'terminated'"),
        (CLEAN.encode("utf-16"), "not UTF-8"),
        (("Modèle\n" + CLEAN).encode("cp1252"), "not UTF-8"),
        (CLEAN.replace("0.75", "0.8"), r"line 2: state 0, action 0 has probabilities that sum to 1\.05"),
        ("title\n" + CLEAN.replace("\n", "\n\n").replace("0.75", "-0.75"), "line 6: probability -0.75 must be"),
        (CLEAN.replace("0.75", "75"), "line 3: probability 75 must be from 0 to 1"),
        (CLEAN.replace("1250.5", "lots"), "line 4: reward 'lots' is not a number"),
        (CLEAN.replace("1250.5", ""), "line 4: reward '' is not a number"),
        (CLEAN.replace("1250.5", "nan"), "line 4: reward nan is not a number"),
        (CLEAN.replace("1250.5", "1e999"), "line 4: reward inf must be finite"),
        (CLEAN.replace("1250.5,1", "5,maybe"), "line 4: terminated 'maybe' must be true or false"),
        (CLEAN.replace("1250.5", "1250,5"), "line 4: the header has 6 cells, but this row has 7"),
        (CLEAN[:-6], "line 7: .*cut off"),
        (CLEAN + "Total,,,6,1251,\n", "line 8: next_state '' is empty"),
        (CLEAN.replace("1,1,2,1,3", "1,1,3,1,3"), "line 6: next_state 3 has no rows of its own"),
        (CLEAN.replace("1,1,2,1,3", "1,1,7,1,3"), "line 6: next_state 7 leaves a gap"),
        (CLEAN.replace("1,1,2,1,3", "1,1,-1,1,3"), "line 6: next_state -1 is out of range"),
        (CLEAN.replace("1,1,2,1,3", "1,1,1.5,1,3"), "line 6: next_state 1.5 is not a whole number"),
        (CLEAN.replace("1,1,2,1,3", "1,999999999999,2,1,3"), "line 6: action 999999999999 is out of range"),
        (CLEAN.replace("1,1,2,1,3", "1,#N/A,2,1,3"), "line 6: action '#N/A' looks like a missing number"),
        (CLEAN.replace("1,1,2,1,3", "1,,2,1,3"), "line 6: action '' is not a number"),
        (f"{HEADER}\n0,0,0,0,1\n0,1,0,1,1", "line 2: state 0, action 0 has no transitions"),
        (f'{HEADER}\n0,0,0,1,"1,250"', "line 2: reward '1,250' could mean 1250 or 1.25"),
        (f"{HEADER}\n0,0,0,1,1.250".replace(",", ";"), "line 2: reward '1.250' could mean 1.25 or 1250"),
        (f'{HEADER},note\n0,0,0,1,1,"5 inch\n0,1,0,1,9,x\n', "line 2: a quote is opened and never closed"),
        (f'{HEADER},note\n0,0,0,1,1,"' + "x" * 200_000, "line 2: .*quote never closed"),
        (f"{HEADER}\nlow,go,low,1,1\nLow,wait,low,1,0", "line 3: state 'Low' differs from another only in letter case"),
        (f"{HEADER}\n0,go,1,1,1\n1,GO,0,1,0", "line 3: action 'GO' differs from another only in letter case"),
        (f"{HEADER}\n0,0,0,1,".replace(",", "\t") + "1,250", "line 2: reward '1,250' could mean"),
        (CLEAN.replace("1,1,2,1,3", "# 1,1,2,1,3"), "line 6: state '# 1' looks like a row that is commented out"),
        (f"{HEADER},start_probability\n0,0,0,1,1,0", r"model\.csv: the sum of start is 0"),
        (f"{HEADER},action_name\n0,0,0,1,1,go\n0,1,0,1,1,go", r"model\.csv: action_names has 'go' more than once"),
        (f'{HEADER}\n0,0,0,1,"12', "line 2: a quote is opened and never closed"),
        (f'{HEADER},terminated\n0,0,0,1,1,true\n0,1,0,1,1,"', "line 3: a quote is opened and never closed"),
        (EUROPEAN.replace("1;1;2;1;3", "inf;1;2;1;3") + "# end", "line 6: state 'inf' looks like a missing number"),
        (f"idoutcome,{HEADER}\n0,0,0,0,1,2\n1,0,1,0,1,0\n", "line 3: idoutcome 1 begins a second model"),
        (f"{HEADER},gamma\n0,0,0,1,1,0.95\n0,1,0,1,1,0.9", "line 3: gamma 0.9 differs"),
    ],
    ids=lambda value: str(value)[-30:],
)
def test_a_faulty_or_ambiguous_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=message):
        read(text)


def test_gamma_is_never_guessed(tmp_path):
    (tmp_path / "model.csv").write_text(CLEAN)
    with pytest.raises(ValueError, match="give gamma"):
        fq.load(tmp_path / "model.csv")


scraps = st.sampled_from([*',;\t"\n\r .-+e01#%/\0é', "", "inf", "nan", "9" * 30])
edits = st.lists(st.tuples(st.floats(0, 1), st.integers(0, 3), scraps), min_size=1, max_size=4)


@given(st.sampled_from(list(VARIANTS.values())), edits)
def test_a_mangled_file_gives_a_sound_model_or_a_value_error(tmp_path_factory, text, edits):
    for share, removed, scrap in edits:
        place = int(share * len(text))
        text = text[:place] + scrap + text[place + removed :]
    path = tmp_path_factory.getbasetemp() / "mangled.csv"
    path.write_bytes(text.encode())
    try:
        mdp = fq.load(path, gamma=0.9)
    except ValueError as error:
        assert "mangled.csv" in str(error)
    else:
        assert_allclose(mdp.transitions.sum(axis=2)[mdp.allowed], 1)


@pytest.mark.parametrize("last", ["x" * 16, "é" * 30, "名" * 200, "s0\0"])
def test_many_names_of_which_a_late_one_is_long(tmp_path, last):
    names = [*(f"s{i}" for i in range(40_000)), last]
    rows = (f"{name},go,{names[i - 1]},1,0.5\n" for i, name in enumerate(names))
    path = tmp_path / "model.csv"
    path.write_text("state,action,next_state,probability,reward\n" + "".join(rows), encoding="utf-8")
    mdp = fq.load(path, gamma=0.9)
    assert list(mdp.state_names) == names
    np.testing.assert_array_equal(mdp.outcomes().next_state, np.roll(np.arange(len(names)), 1))


@pytest.mark.parametrize("cell", ["", "-1", "NaN", "None", "99"])
def test_placeholders_in_rows_where_they_cannot_matter(read, cell):
    mdp = read(f"{HEADER},terminated\n1,0,{cell},0,{cell},\n1,0,2,1,1,\n2,0,{cell},1,10,1\n")
    assert mdp.state_names == range(1, 3)
    assert_allclose(optimal_v(mdp), [10, 10])
    with pytest.raises(ValueError, match="line 3"):
        read(f"{HEADER},terminated\n1,0,2,1,1,1\n2,0,{cell},1,10,\n")


def test_an_empty_next_state_among_names_and_rounding_below_zero(read):
    mdp = read(f"{HEADER},terminated\na,go,,1,3,yes\na,go,a,-5.5e-17,0,no\n")
    assert (mdp.state_names, mdp.rewards) == (("a",), 3)


@pytest.mark.parametrize("own_row", ["", "end,go,,,\n"])
def test_a_state_that_is_named_terminal_needs_no_rows(tmp_path, own_row):
    (tmp_path / "m.csv").write_text(f"{HEADER}\na,go,b,1,1\nb,go,end,1,2\n{own_row}")
    assert_allclose(optimal_v(fq.load(tmp_path / "m.csv", 1, terminal="end")), [3, 2, 0])
    with pytest.raises(ValueError, match="'end'"):
        fq.load(tmp_path / "m.csv", 1, terminal="b")


def test_the_two_spellings_of_an_accent_are_one_name(read):
    assert read(f"{HEADER}\ncaf\u00e9,go,cafe\u0301,1,1\n").state_names == ("caf\u00e9",)


def test_a_saved_file_that_is_cut_anywhere_is_refused(tmp_path):
    fq.MDP(np.ones((1, 3, 1)), [[1, 2, 3]], gamma=0.95).save(tmp_path / "whole.csv")
    whole = (tmp_path / "whole.csv").read_bytes().rstrip()
    for length in range(len(whole)):
        (tmp_path / "cut.csv").write_bytes(whole[:length])
        with pytest.raises(ValueError, match=r"cut\.csv"):
            fq.load(tmp_path / "cut.csv")


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("m.csv.gz", gzip.compress(CLEAN.encode()), "compressed"),
        ("m.csv", pickle.dumps(CLEAN), "pickle"),
        ("m.xlsx", b"PK\x03\x04", "workbook"),
        ("m.json", '{"reward": 1}', "JSON"),
        ("log.csv", "s,a,r,sp\n1,1,0,2\n", "begins 's,a,r,sp'.*from_experience"),
        ("log.csv", "state,action,reward,next_state\n1,1,0,2\n", "no column 'probability'.*from_experience"),
    ],
    ids=lambda value: str(value)[:10],
)
def test_a_file_of_another_kind_is_called_by_its_kind(read, name, content, cause):
    with pytest.raises(ValueError, match=cause):
        read(content, name)
