"""Prompt and pair files as people save them."""

import pytest

from deltaproof.errors import InputError
from deltaproof.texts import TextPair, read_pairs, read_texts

TEXTS = ["A café, at 3 < 4", 'She said "no"']


@pytest.mark.parametrize(
    ("name", "content"),
    [
        ("a.txt", 'A café, at 3 < 4\nShe said "no"\n'),
        ("a.TXT", '\ufeffA café,<br /><br />at 3 < 4  \r\n\r\nShe said "no"'),
        ("a.jsonl", '{"text": "A caf\\u00e9, at 3 < 4", "label": 1}\n\n{"Prompt": "She said \\"no\\""}\n'),
        ("a.csv", 'label,text\n1,"A café, at 3 < 4"\n0,"She said ""no"""\n'),
        ("a.csv", '\ufeffMy export;\r\n\r\nlabel; Review \r\n1;A café, at 3 < 4\r\n;\r\n0;"She said\n""no"""\r\n'),
        ("a.tsv", 'text\tlabel\nA café, at 3 < 4\t1\nShe said "no"\t0\n'),
    ],
)
def test_every_form_gives_the_same_texts(tmp_path, name, content):
    tmp_path.joinpath(name).write_bytes(content.encode())
    assert read_texts(tmp_path / name, "--prompts") == TEXTS


@pytest.mark.parametrize(
    ("name", "content", "cause"),
    [
        ("a.txt", b"\n \n", "holds no text"),
        ("a.txt", "café".encode("cp1252"), "not UTF-8"),
        ("a.txt", "film".encode("utf-16"), "not UTF-8"),
        ("a.jsonl", b'{"text": "a"}\n{"text": \n', "line 2 is not JSON"),
        ("a.jsonl", b'{"body": "a"}\n', "Line 1 .* no text under prompt or text or review"),
        ("a.csv", b"label,text\n1,good, really\n", "line 2 has more cells"),
        ("a.csv", b"1,good\n", "no header"),
        ("a.xlsx", b"PK", "none of them"),
    ],
)
def test_a_bad_file_names_its_cause_and_the_option(tmp_path, name, content, cause):
    tmp_path.joinpath(name).write_bytes(content)
    with pytest.raises(InputError, match=cause) as error:
        read_texts(tmp_path / name, "--prompts")
    assert "--prompts" in str(error.value)


@pytest.mark.parametrize(
    "content",
    ["rejected,prompt,chosen\n dull,It was, superb\n", 'prompt, chosen, rejected\nIt was, " superb", " dull"\n'],
)
def test_pairs_keep_their_own_spaces_only(tmp_path, content):
    tmp_path.joinpath("a.csv").write_text(content)
    assert read_pairs(tmp_path / "a.csv", "--pairs") == [TextPair("It was", " superb", " dull")]
