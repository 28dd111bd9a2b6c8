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
        "S,.,#\n.,H,G\n",
    ],
)
def test_a_map_as_people_type_it_is_the_clean_one(tmp_path, text):
    (tmp_path / "map.txt").write_bytes(text.encode())
    assert_same_model(fq.load(tmp_path / "map.txt", gamma=0.5), fq.envs.gridworld(CLEAN, gamma=0.5))


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (b" \n", "empty"),
        (b"\nS..\n.G\n", "line 3 of the map has 2 cells, but line 2 has 3"),
        (b"S..\n.xG\n", "line 2 of the map has 'x' as cell 2"),
        (b"#####\n#S G#\n", "line 2 of the map has ' ' as cell 3"),
        (b"S.G\n\nS.G\n", "line 2 of the map is empty"),
        (b"#G\n", "no cell to stand on"),
        (b"\x80\x04\x95", "not UTF-8"),
    ],
)
def test_a_faulty_map_is_refused_with_its_line(tmp_path, text, message):
    (tmp_path / "map.txt").write_bytes(text)
    with pytest.raises(ValueError, match=f"map.txt.*{message}"):
        fq.load(tmp_path / "map.txt")
