import pytest

import fastq as fq
from tests.model.reference import assert_same_model

CLEAN = "S.#\n.HG\n"


@pytest.mark.parametrize(
    "text",
    [
        "\ufeffS.#\r\n.HG",
        "\n\n    S.#  \n    .HG\n\n",
        "sf#\nfhg\n",
        "S . #\n. H G\n",
        "S\t.\t#\n.\tH\tG\n",
        "S X\n HG\n",
        "\n    S X  \n     HG  \n    ",
        "s.x\n.hg\n",
        "S,.,#\n.,H,G\n",
    ],
)
def test_a_map_as_people_type_it_is_the_clean_one(tmp_path, text):
    (tmp_path / "map.txt").write_bytes(text.encode())
    assert_same_model(fq.load(tmp_path / "map.txt", gamma=0.5), fq.envs.gridworld(CLEAN, gamma=0.5))


@pytest.mark.parametrize(
    ("text", "rows"),
    [
        ("XXXXX\nXS GX\nXXXXX", ("#####", "#S.G#", "#####")),
        (" S#\n#G ", (".S#", "#G.")),
        ("S  \n   \n  G", ("S..", "...", "..G")),
        (["   ", " SG"], ("...", ".SG")),
        ("  S.G\n ... \n", ("S.G", "...")),
    ],
)
def test_blanks_are_floor_unless_they_are_margins(text, rows):
    assert fq.envs.gridworld(text).grid.rows == rows


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b" \n", "empty"),
        (b"\nS..\n.G\n", "line 3 of the map has 2 cells, but line 2 has 3"),
        (b"S..\n.oG\n", "line 2 of the map has 'o' as cell 2"),
        (b"#####\n#SXG#\n", "both # and X"),
        (b"S.G\n\nS.G\n", "line 2 of the map is empty"),
        (b"#G\n", "no cell to stand on"),
        (b"S\xb7G", "not UTF-8"),
    ],
)
def test_a_faulty_map_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "map.txt").write_bytes(text)
    with pytest.raises(ValueError, match=f"map.txt.*{message}"):
        fq.load(tmp_path / "map.txt")
