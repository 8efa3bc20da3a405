"""A label file's form, its columns and the images that it names."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.sets import after_each_advice, build, counts, found, rows
from tests.data.tables import LABELS, labelled, lines, table_of
from tests.photos import write
from trainer.system.errors import UserError


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "train/{0..5}.jpg")


@pytest.mark.parametrize(
    "text",
    [
        lines("", "{n}.jpg {label}"),
        lines("", "{n} {label}"),
        lines("", "{n},{label}"),
        lines("", "{label},{n}.jpg"),
        lines("", "{label}\t{n}"),
        lines("", '"{n}.JPG";"{label}";'),
        lines("", "./train/{n}.jpg|{label}"),
        lines("", "train\\{n}.jpg, {label}"),
        lines("", "00{n}.0,{label}"),
        lines("", "{back},{n}.jpg,{label}"),
        lines(",file,kind\n", "{back},{n}.jpg,{label}"),
        lines(",id,kind\n", "{back},{n},{label}"),
        lines("id,Label,class,width\n", "{n},{label},{odd},64"),
        lines("image,width,kind,source\n", "{n}.jpg,6{odd},{label},web"),
        lines("file,caption,label\n", '{n}.jpg,"One, two\nand ""three""",{label}'),
        lines("My labels,,\n,,\nfile,label,\n", "{n}.jpg,{label},\n,,"),
        lines("file,label,mass\n(name),(kind),(kg)\n", "{n}.jpg,{label},{back}") + "Total,,15\n",
        lines("sep=;\nDatei;Art\n", "{n}.jpg;{label}"),
        lines("# Made on Monday\n", "{n}.jpg,{label}") + "# The end\n",
        lines("file,label\n", "{n}.jpg,{label}\nfile,label"),
        lines("\ufefffile,label\r", "{n}.jpg,{label}\r").replace("\n", ""),
        lines(
            "id,sea lion,cat,dog\n",
            "{n},{label}",
            ["1.0,0.0,0.0", "0,1,0", "0,1,", "TRUE,FALSE,FALSE", "0,0,1", "0,0,1"],
        ),
        lines(
            "id,class_id,class_name\n",
            "{n},{label}",
            [f"{len(name) + ord(name[0])},{name}" for name in LABELS],
        ),
    ],
)
def test_a_table_in_any_form_gives_the_same_labels(root, text):
    write(root / "train.csv", text)
    assert labelled(found(root)) == LABELS


@settings(max_examples=40)
@given(
    st.permutations(["file", "label", "note"]),
    st.sampled_from(",;\t"),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.lists(st.text("ab,;\"'é=", min_size=2).filter(str.islower), min_size=6, max_size=6),
)
def test_whatever_the_csv_module_writes_is_read_back(
    tmp_path_factory, header, delimiter, quoting, labels
):
    root = build(tmp_path_factory.mktemp("set"), "{0..5}.jpg")
    writer = csv.DictWriter(text := io.StringIO(), header, delimiter=delimiter, quoting=quoting)
    writer.writeheader()
    writer.writerows({"file": f"{n}.jpg", "label": labels[n], "note": "x; y"} for n in range(6))
    write(root / "labels.csv", text.getvalue())
    assert labelled(found(root, labels="exact")) == labels


def test_a_long_table_is_judged_by_all_of_its_rows(tmp_path):
    def table(header, cells):
        body = (f"i{number}.jpg,{cells(number)}\n" for number in range(3500))
        return write(tmp_path / "labels.csv", f"file,{header}\n" + "".join(body)).parent

    table_of(tmp_path, "label", ["a"] * 3500)
    marked = table("label,use", lambda n: f"{'ab'[n % 2]},{'val' if n in (77, 78) else 'train'}")
    assert counts(found(marked)) == "train a=1749 b=1749 | val a=1 b=1"
    one_hot = table("a,b,rare", lambda n: "0,0,1" if n == 77 else f"{n % 2},{1 - n % 2},0")
    assert counts(found(one_hot)) == "train a=1749 b=1750 rare=1"
    rare = table("camera,defect", lambda n: f"{'AB'[n % 2]},{int(n == 77)}")
    assert after_each_advice(rare) == ["train A=1750 B=1750", "train 0=3499 1=1"]


@pytest.mark.parametrize("later", ["ok", '"dark', '5"'])
def test_a_stray_quote_swallows_no_rows(tmp_path, later):
    cells = [f"{'ab'[n % 2]},{ {4: chr(34) + 'blurry', 8: later}.get(n, 'ok') }" for n in range(12)]
    with pytest.raises(UserError, match="line 6 opens a quote"):
        found(table_of(tmp_path, "label,note", cells))


def test_a_table_finds_its_images_in_the_folder_that_it_is_named_after(tmp_path):
    build(tmp_path, "Batch {1,2}/00{1..4}.bmp")
    for batch in (1, 2):
        write(tmp_path / f"Labels of Batch {batch}.csv", rows("ID,class", "{1,2},a", "{3,4},b"))
    assert after_each_advice(tmp_path) == ["train a=2 b=2"] * 2
    names = found(train=tmp_path / "Labels of Batch 2.csv").splits["train"].names()
    assert names == [f"Batch 2/00{number}.bmp" for number in range(1, 5)]


def test_the_label_may_come_first_with_a_space(root):
    write(root / "train.txt", lines("", "{odd} train/{n}.jpg"))
    assert labelled(found(root)) == list("010101")


def test_one_hot_cells_as_spreadsheets_leave_them(root):
    marks = ["1E+00,0E+00,0", "0,1,n/a", "0,0,1", "1,0,0", "#N/A,0,0", "0,1,0"]
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", marks))
    assert counts(found(root)) == "train a=2 b=2 c=1"
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", [*marks[:5], "0,0,maybe"]))
    with pytest.raises(UserError, match="line 7 has a mark other than 0 or 1"):
        found(root)


def test_columns_can_be_chosen_by_name_or_number(root):
    write(root / "train.csv", lines("file,twin,label,side\n", "{n}.jpg,{back}.jpg,{label},{odd}"))
    assert labelled(found(root, label_column="Side")) == list("010101")
    assert labelled(found(root, image_column=2, label_column=4)) == list("101010")
    with pytest.raises(UserError, match=r"no column 0; set data\.label_column to file, twin"):
        found(root, label_column=0)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        (lines("", "{n}.jpg,{label}") + "0.jpg,cat\n", "line 7 gives train/0.jpg a second label"),
        (lines("9.jpg,cat\n", "{n}.jpg,{label}"), "line 1 lists 9.jpg, which is not in"),
        (lines("id,kind\nlost,cat\n", "{n},{label}"), "line 2 lists lost, which is not in"),
        (lines("x9,cat\n", "{n},{label}"), "line 1 lists x9, which is not in"),
        (lines("", "{n}.jpg,{label}") + "other/1.jpg,cat\n", "line 7 lists other/1.jpg"),
        (lines("", "{n}.jpg,{label}").replace("dog", "dog,wolf", 1), "line 5 has more than"),
    ],
)
def test_a_row_that_cannot_be_used_is_named(root, text, message):
    write(root / "train.csv", text)
    with pytest.raises(UserError, match=message):
        found(root)


def test_paths_of_another_machine_are_matched_among_many_folders_of_equal_names(tmp_path):
    build(tmp_path, "images/c{0..11}/{0,1}.jpg")
    listed = [f"/elsewhere/images/c{at}/{n}.jpg,k{at}" for at in range(12) for n in (0, 1)]
    write(tmp_path / "train.csv", rows("file,label", *listed))
    index = found(tmp_path).splits["train"]
    pairs = {
        (name, index.classes[at]) for name, at in zip(index.names(), index.labels, strict=True)
    }
    assert pairs == {(f"images/c{at}/{n}.jpg", f"k{at}") for at in range(12) for n in (0, 1)}


def test_a_list_of_paths_under_initials_takes_the_classes_below_them(tmp_path):
    listed = rows("/a/{abbey,arch}/0.jpg", "/b/bakery/shop/0.jpg")
    build(tmp_path, "a/{abbey,arch}/0.jpg", "b/bakery/shop/0.jpg", ("train.txt", listed))
    assert counts(found(tmp_path)) == "train abbey=1 arch=1 bakery/shop=1"


def test_boxes_without_a_header_are_no_labels(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label},{odd},{odd},9,9"))
    assert labelled(found(root)) == LABELS
