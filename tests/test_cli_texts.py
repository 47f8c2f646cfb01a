"""The commands for texts."""

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import adjusted_rand_score

import pdp_jax
from pdp_jax.cli import texts
from pdp_jax.cli.main import main

COUNTS, TRUTH = pdp_jax.datasets.documents(60, 2, 100, 40)
TEXTS = [" ".join(np.repeat([f"mot{i}é" for i in range(100)], row)) for row in COUNTS.toarray()]


@pytest.fixture
def table(tmp_path):
    bodies = [f'=HYPERLINK("x"),\x1b[2J\n{text}' for text in TEXTS] + ["the", None]
    columns = {"id": range(62), "body": bodies, "kind": [*TRUTH, 0, 0]}
    pd.DataFrame(columns).to_csv(tmp_path / "texts.csv", index=False, sep=";", encoding="utf-8-sig")
    return tmp_path / "texts.csv"


@pytest.fixture
def folder(tmp_path):
    for i, text in enumerate(TEXTS):
        (path := tmp_path / "texts" / f"={TRUTH[i]}" / f"{i}.txt").parent.mkdir(
            parents=True, exist_ok=True
        )
        path.write_text(text, encoding="utf-8")
    for name in ("picture.png", "._0.txt"):
        (tmp_path / "texts" / name).write_bytes(b"\xff\0")
    return tmp_path / "texts"


@pytest.mark.slow
def test_cluster_a_column(table, tmp_path, capsys):
    assert (
        main(
            ["documents", str(table), "--labels", "kind", "--out", str(tmp_path / "out"), "--quiet"]
        )
        == 0
    )
    printed = capsys.readouterr()
    assert "62 documents from column 'body'" in printed.out and "2 of the 62" in printed.err
    assert "the first on line 122" in printed.err
    assert pd.read_csv(tmp_path / "out" / "clusters.csv")["size"].sum() == 60
    assert "Cluster 1," in printed.out and "\x1b" not in printed.out and "ari 0." in printed.out
    labels = pd.read_csv(tmp_path / "out" / "labels.csv", index_col="line")
    assert (
        labels.index.tolist() == list(range(2, 64))
        and labels["empty"].tolist() == [False] * 60 + [True] * 2
    )
    assert adjusted_rand_score(TRUTH, labels["cluster"][:60]) == 1
    for cluster in pd.read_csv(tmp_path / "out" / "clusters.csv").itertuples():
        lines = list(map(int, cluster.typical_lines.split(";")))
        assert (labels["cluster"][lines] == cluster.cluster).all() and "mot" in cluster.top_words


def test_topics_of_a_folder_that_holds_the_results(folder, capsys):
    command = [
        "topics",
        str(folder),
        "--num-topics",
        "2",
        "--num-sweeps",
        "100",
        "--out",
        str(folder / "out"),
        "--quiet",
    ]
    assert main(command) == 0
    assert main(command) == 2 and "--overwrite" in capsys.readouterr().err
    assert main([*command, "--overwrite"]) == 0
    assert "60 documents named *.txt (and skipped 1 other" in capsys.readouterr().out
    found = pd.read_csv(folder / "out" / "document_topics.csv")
    assert found["file"].str.startswith("'=").all()
    assert adjusted_rand_score(found["file"].str[2], found["topic"]) == 1
    assert pd.read_csv(folder / "out" / "topics.csv")["typical_files"].str.startswith("'=").all()


def test_errors_name_their_cause(table, folder, tmp_path, capsys):
    pd.DataFrame({"title": ["a b"], "body": ["c d"]}).to_csv(tmp_path / "two.csv")
    (folder / "wide.md").write_text("text", encoding="utf-16-le")
    (tmp_path / "titled.csv").write_text("Report,\nid,body\n1,some words\n2,some more\n")
    for arguments, message in [
        ([tmp_path / "titled.csv"], "--skip-rows"),
        ([tmp_path / "two.csv"], "give --text"),
        ([table, "--text", "nothing"], "no column 'nothing'"),
        ([table, "--min-documents", "99"], "--min-documents"),
        ([table, "--encoding", "ascii"], "give --encoding"),
        ([folder, "--pattern", "*.md"], "wide.md is not utf-8"),
        ([folder, "--pattern", "*.doc"], "matches --pattern"),
        ([folder, "--text", "body"], "is a folder"),
        ([folder, "--out", folder], "must not hold the texts"),
    ]:
        assert main(["documents", "--out", str(tmp_path / "out"), *map(str, arguments)]) == 2
        assert message in capsys.readouterr().err


@pytest.mark.parametrize(
    "text",
    [
        "पानी खिलाड़ी घी",
        "বাংলা ভাষা",
        "தமிழ் மொழி",
        "كَتَبَ می\u200cخواهم",  # noqa: RUF001
        "שָׁלוֹם צה״ל",
        "ශ්\u200dරී ලංකා",
        "м'яч пам\u2019ять",
        "col·lecció i\u0307stanbul ọ\u0300rọ\u0300",
        "물 한국어",
    ],
    ids=range(9),
)
def test_words_stay_whole(text):
    assert texts.words(f"«{text}», 🙂\ufe0f!") == text.split()


def test_what_parts_words():
    assert texts.words("it's a well-known hy\xadphen, x2") == [
        "it",
        "well",
        "known",
        "hyphen",
        "x2",
    ]
