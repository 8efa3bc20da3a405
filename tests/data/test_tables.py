"""Label files, names files, parquet columns and WebDataset fields."""

import csv
import io
import json

import numpy as np
import pyarrow
import pyarrow.parquet
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from tests.data.layouts import tar
from tests.data.sets import after_each_advice, build, counts, found, photo, rows
from tests.photos import write
from trainer.config.data import DataConfig
from trainer.data.builtin.imagenet import WNIDS
from trainer.data.classes import matched
from trainer.data.dataset import find_dataset
from trainer.data.splits import open_splits
from trainer.data.storage import read
from trainer.system.errors import UserError

LABELS = ["sea lion", "cat", "cat", "sea lion", "dog", "dog"]


@pytest.fixture
def root(tmp_path):
    return build(tmp_path / "set", "train/{0..5}.jpg")


def labelled(dataset, split="train"):
    """The labels in the order of the images' names."""
    index = dataset.splits[split]
    return [index.classes[at] for _, at in sorted(zip(index.names(), index.labels, strict=True))]


def lines(header, row, labels=LABELS):
    return header + "".join(
        row.format(n=n, back=5 - n, label=label, odd=n % 2) + "\n" for n, label in enumerate(labels)
    )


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


def table_of(root, header, cells):
    for number in range(len(cells)):
        write(root / f"images/i{number}.jpg", b"")
    body = (f"i{number}.jpg,{row}\n" for number, row in enumerate(cells))
    write(root / "labels.csv", f"file,{header}\n" + "".join(body))
    return root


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


SHUFFLED = [
    f"i{n}.jpg,{'NA' if n == 3 else 'abc'[n % 3]},p{n // 3},{'test' if n > 56 else 'train'}"
    for n in range(60)
]


@settings(max_examples=8)
@given(st.permutations(SHUFFLED))
def test_the_order_of_the_rows_changes_no_split(tmp_path_factory, shuffled):
    root = tmp_path_factory.getbasetemp() / "shuffled"
    for number in range(60 * (not root.exists())):
        write(root / f"images/i{number}.jpg", str(number))

    def splits_of(lines):
        write(root / "labels.csv", rows("file,kind,patient,use", *lines))
        opened = open_splits(DataConfig(root=str(root)))
        parts = opened.train, opened.val, found(root).splits["test"]
        return [set(zip(part.names(), part.labels.tolist(), strict=True)) for part in parts]

    assert splits_of(shuffled) == splits_of(SHUFFLED)


@pytest.mark.parametrize(
    ("labels", "exact", "tidy"),
    [
        ("-1 0 1", "-1=6 0=6 1=6", "0=6 1=6"),
        ("EU NA SA", "EU=6 NA=6 SA=6", "EU=6 SA=6"),
        ("AA Aa WT", "AA=6 Aa=6 WT=6", "Aa=12 WT=6"),
    ],
)
def test_a_spelling_or_na_of_a_classs_size_is_asked_about(tmp_path, labels, exact, tidy):
    table_of(tmp_path, "label", labels.split() * 6)
    assert after_each_advice(tmp_path) == [f"train {exact}", f"train {tidy}"]
    scored = find_dataset(DataConfig(root=str(tmp_path)), known=labels.split())
    assert counts(scored) == f"train {exact}"


@pytest.mark.parametrize(
    ("labels", "word"),
    [
        ([f"{1 + n / 7:.2f}" for n in range(12)], "regression"),
        ([f'"{n},5"' for n in range(12)], "regression"),
        ([f"{n * n * 170}" for n in range(30)], "regression"),
        (["mould", "spots", "mould spots"] * 2, "multi-label"),
        (["a|b", "b|c", "c"] * 2, "multi-label"),
        (["0 5", "5", "0", "1 2 3 4 5"], "multi-label"),
        (["\"['a', 'b']\"", "['a']"] * 2, "multi-label"),
    ],
)
def test_another_tasks_labels_are_refused_by_name(tmp_path, labels, word):
    with pytest.raises(UserError, match=rf"{word}.*images/i\d+\.jpg has .*data\.labels=exact"):
        found(table_of(tmp_path, "label", labels))
    assert len(found(tmp_path, labels="exact").splits["train"].classes) == len(set(labels))


@pytest.mark.parametrize(
    "labels",
    [["hot dog", "dog", "sea lion", "lion"], ["0", "0.5", "1"], ["red fig", "red nut", "tan fig"]],
)
def test_names_with_spaces_and_a_few_grades_are_classes(tmp_path, labels):
    assert found(table_of(tmp_path, "label", labels * 3)).splits["train"].classes == sorted(labels)


def test_rows_that_repeat_an_image_are_multi_label(root):
    write(root / "train.csv", "file,label\n0.jpg,a\n1.jpg,b\n0.jpg,b\n")
    with pytest.raises(UserError, match=r"line 4 .*multi-label.*data\.labels=exact"):
        found(root)
    assert found(root, labels="exact").splits["train"].classes == ["a|b", "b"]


@pytest.mark.parametrize("later", ["ok", '"dark', '5"'])
def test_a_stray_quote_swallows_no_rows(tmp_path, later):
    cells = [f"{'ab'[n % 2]},{ {4: chr(34) + 'blurry', 8: later}.get(n, 'ok') }" for n in range(12)]
    with pytest.raises(UserError, match="line 6 opens a quote"):
        found(table_of(tmp_path, "label,note", cells))


def test_a_broken_table_beside_class_folders_does_not_lose_its_split_in_silence(tmp_path):
    text = rows("path,is_valid,note", 'a/0.jpg,0,"dark', "a/1.jpg,1,", "b/0.jpg,0,", "b/1.jpg,1,")
    build(tmp_path, "{a,b}/{0,1}.jpg", ("list.csv", text))
    assert after_each_advice(tmp_path) == ["train a=2 b=2"]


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


def test_missing_labels_are_left_out_and_counted(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", ["None", "NA", "#N/A", "-1", "", "0"]))
    assert counts(found(root, labels="exact")) == "train #N/A=1 -1=1 0=1 NA=1 None=1"
    dataset = found(root, labels="tidy")
    assert counts(dataset) == "train 0=1 None=1"
    assert "left out 4 images" in dataset.notes[0]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [-1, 1] * 3))
    assert counts(found(root)) == "train -1=3 1=3"


def test_one_hot_cells_as_spreadsheets_leave_them(root):
    marks = ["1E+00,0E+00,0", "0,1,n/a", "0,0,1", "1,0,0", "#N/A,0,0", "0,1,0"]
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", marks))
    assert counts(found(root)) == "train a=2 b=2 c=1"
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", [*marks[:5], "0,0,maybe"]))
    with pytest.raises(UserError, match="line 7 has a mark other than 0 or 1"):
        found(root)


def test_spellings_are_merged(root):
    labels = ["Daisy", "daisy", '"daisy "', "wild  rose", "Wild Rose", "Wild Rose"]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", labels))
    assert counts(found(root)) == "train Wild Rose=3 daisy=3"


def test_strays_among_large_classes_are_tidied_and_counted(tmp_path):
    dataset = found(table_of(tmp_path, "label", ["ash", "elm"] * 20 + ["NA", "Ash"] * 3))
    assert counts(dataset) == "train ash=23 elm=20"
    assert "left out 3 images" in dataset.notes[0]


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


@pytest.mark.parametrize(
    ("name", "text"),
    [
        ("names.txt", "roses\ndaisy\ntulips\n"),
        ("names.txt", "tulips,2\nroses,0\ndaisy,1\n"),
        ("names.txt", 'name;id\n"tulips";"2"\n"roses";"0"\n"daisy";"1"\n'),
        ("names.txt", "Flowers\nid,name\n2,tulips\n0,roses\n1,daisy\n"),
        ("names.txt", "tulips 2\nroses 0\ndaisy 1\n"),
        ("names.json", '{"2": "tulips",\n "0": "roses", "1": "daisy"}'),
        ("names.json", '{"tulips": 2, "roses": 0, "daisy": 1}'),
    ],
)
def test_names_files(root, tmp_path, name, text):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [0, 1, 2, 2, 2, 1]))
    dataset = found(root, names=write(tmp_path / name, text))
    assert counts(dataset) == "train daisy=2 roses=1 tulips=3"


def test_names_that_end_in_numbers_and_labels_that_count_from_1(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [1, 2] * 3))
    write(root / "classes.txt", "grade 2\ngrade 1\n")
    assert labelled(found(root))[:2] == ["grade 2", "grade 1"]


def test_some_numbered_folders_take_their_names_from_a_longer_list(tmp_path):
    root = build(tmp_path / "v2", "{3,133,998}/0.jpeg")
    index = found(root, names=write(tmp_path / "wnids.txt", "\n".join(WNIDS))).splits["train"]
    assert sorted(matched(index, WNIDS, "it").labels) == [3, 133, 998]


def test_folders_are_matched_by_the_wnid_in_their_names(tmp_path):
    index = found(build(tmp_path, "{n02085620-Chihuahua,n02110958_pug}/0.jpg")).splits["train"]
    assert index.classes == ["n02085620-Chihuahua", "n02110958_pug"]
    assert matched(index, WNIDS, "it").labels.tolist() == [151, 254]


def write_parquet(path, columns, features=None):
    metadata = {"huggingface": json.dumps({"info": {"features": features}})} if features else None
    path.parent.mkdir(parents=True, exist_ok=True)
    pyarrow.parquet.write_table(pyarrow.table(columns, metadata=metadata), path)


IMAGES = [photo(f"{n}.png") for n in range(3)]
CELLS = [{"bytes": data, "path": None} for data in IMAGES]
CLASS_LABEL = {"_type": "ClassLabel", "names": ["ash", "elm"]}


@pytest.mark.parametrize(
    ("columns", "features"),
    [
        ({"img": CELLS, "label": [1, 0, 1]}, {"label": CLASS_LABEL}),
        (
            {"image_file_path": list("xyz"), "image": CELLS, "labels": [1, 0, 1]},
            {"labels": CLASS_LABEL},
        ),
        (
            {"row": [0, 1, 2], "tree": [1, 0, 1], "mask": CELLS[::-1], "scan": CELLS},
            {"tree": CLASS_LABEL},
        ),
        ({"jpeg": IMAGES, "width": [12] * 3, "kind": ["elm", "ash", "elm"]}, None),
    ],
)
def test_parquet_columns_are_told_by_their_types(tmp_path, columns, features):
    write_parquet(tmp_path / "plain_text/train-00000-of-00001.parquet", columns, features)
    dataset = found(tmp_path)
    assert labelled(dataset) == ["elm", "ash", "elm"]
    assert list(map(read, dataset.splits["train"].locations(np.arange(3)))) == IMAGES


def test_parquet_with_two_labels_and_an_unlabelled_test_split(tmp_path):
    features = {"fine": CLASS_LABEL, "coarse": {"_type": "ClassLabel", "names": ["tree"]}}
    for split, fine, coarse in (("train", [0, 1, -1], [0] * 3), ("test", [-1] * 3, [-1] * 3)):
        columns = {"img": CELLS, "fine": fine, "coarse": coarse}
        write_parquet(tmp_path / f"data/{split}-0.parquet", columns, features)
    assert after_each_advice(tmp_path) == ["train ash=1 elm=1", "train tree=3"]
    assert found(tmp_path, label_column="fine").available == ("train",)


def test_each_parquet_shard_names_its_own_classes(tmp_path):
    for shard, names in (("train-0", "ab"), ("train-1", "cb"), ("val-0", "ba")):
        features = {"label": {"_type": "ClassLabel", "names": list(names)}}
        write_parquet(tmp_path / f"{shard}.parquet", {"img": CELLS, "label": [0, 0, 1]}, features)
    assert counts(found(tmp_path)) == "train a=2 b=2 c=2 | val a=1 b=2"


def test_a_column_divides_shards_that_name_no_split(tmp_path):
    columns = {"img": CELLS, "kind": list("aba"), "split": ["train", "train", "val"]}
    write_parquet(tmp_path / "all.parquet", columns)
    assert counts(found(tmp_path)) == "train a=1 b=1 | val a=1"


@pytest.mark.parametrize(
    "members",
    [
        [
            ("a.input.jpg", b"A"),
            ("a.output.cls", b"0"),
            ("b.input.jpg", b"B"),
            ("b.output.cls", b"1"),
        ],
        [("a.jpg", b"A"), ("a.png", b"mask"), ("a.cls", b"0"), ("b.cls", b"1"), ("b.jpg", b"B")],
        [("x.jpg", b"A"), ("x.cls", b"0"), ("x.jpg", b"B"), ("x.cls", b"1")],
        [("v1.0/a.jpg", b"A"), ("v1.0/b.jpg", b"B"), ("v1.0/a.cls", b"0"), ("v1.0/b.cls", b"1")],
        [("x.1.jpg", b"A"), ("x.1.cls", b"0"), ("x.2.jpg", b"B"), ("x.2.cls", b"1")],
        [
            ("a.png", b"A"),
            ("a.meta.json", b'{"label": 0}'),
            ("b.png", b"B"),
            ("b.json", b'{"class": 1}'),
        ],
    ],
)
@pytest.mark.parametrize("shard", ["train-0.tar", "shards/000000.tar"])
def test_webdataset_samples_are_grouped_by_key(tmp_path, members, shard):
    write(tmp_path / shard, tar(members))
    index = found(tmp_path).splits["train"]
    assert list(map(read, index.locations(np.arange(len(index))))) == [b"A", b"B"]
    assert index.labels.tolist() == [0, 1]


def test_webdataset_with_two_images_in_a_sample(tmp_path):
    write(
        tmp_path / "train.tar", tar([("a.left.jpg", b"L"), ("a.right.jpg", b"R"), ("a.cls", b"0")])
    )
    assert after_each_advice(tmp_path) == ["train 0=1"] * 2
    index = found(tmp_path, image_column="right").splits["train"]
    assert read(index.locations(np.arange(1))[0]) == b"R"


@pytest.mark.parametrize("labels", [[1, 2, 3], [1, 2], [2, 3]])
def test_a_split_that_is_scored_alone_counts_from_1_as_the_training_split_does(root, labels):
    build(root, "val/{0..2}.jpg", ("classes.txt", "ant\nbee\ncat\n"))
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [1, 2, 3] * 2))
    write(root / "val.csv", lines("", "{n}.jpg,{label}", labels))
    alone = find_dataset(DataConfig(root=str(root)), ("val",))
    assert labelled(alone, "val") == [["ant", "bee", "cat"][label - 1] for label in labels]


@pytest.mark.parametrize("name", ["train.csv", "trainval.csv", "labels.csv"])
@pytest.mark.parametrize(
    ("header", "marks"),
    [
        ("is_valid", "0 0 0 0 1 1"),
        ("split", "train train train train val val"),
        ("eval_set", "train train train train val val"),
        ("train_val", "train train train train val val"),
    ],
)
def test_a_column_divides_a_file_of_any_name(root, name, header, marks):
    cells = [f"{label},{mark}" for label, mark in zip("ababab", marks.split(), strict=True)]
    write(root / name, lines(f"file,label,{header}\n", "{n}.jpg,{label}", cells))
    assert counts(found(root)) == "train a=2 b=2 | val a=1 b=1"


def test_rows_that_train_csv_marks_for_validation_stay_in_its_folder(root):
    build(root, "test/{0..5}.jpg")
    write(root / "train.csv", lines("file,label,is_valid\n", "{n}.jpg,{label},{odd}", "aabbab"))
    assert found(root).splits["val"].names() == [f"train/{n}.jpg" for n in (1, 3, 5)]


@pytest.mark.parametrize("split", ["val", "test"])
@pytest.mark.parametrize("place", ["picked.txt", "photos/picked.txt"])
@pytest.mark.parametrize("key", ["root", "train"])
def test_a_list_keeps_its_images_out_of_training_wherever_it_lies(tmp_path, split, place, key):
    photos = build(tmp_path / "photos", "{a,b}/{0..3}.jpg")
    listed = write(tmp_path / place, rows("a/0.jpg a", "b/0.jpg b"))
    assert counts(found(**{key: photos, split: listed})) == f"train a=3 b=3 | {split} a=1 b=1"


def test_trainval_loses_the_images_of_the_validation_list(tmp_path):
    build(
        tmp_path,
        "images/{0..5}.jpg",
        ("trainval.txt", lines("", "{n}.jpg {label}", "ababab")),
        ("val.txt", lines("", "{n}.jpg {label}", "ab")),
    )
    assert counts(found(tmp_path)) == "train a=2 b=2 | val a=1 b=1"


def test_plus_and_minus_are_two_classes(root):
    write(root / "train.csv", lines("file,label\n", "{n}.jpg,{label}", "+-+-++"))
    assert counts(found(root)) == "train +=4 -=2"


def test_paths_of_another_machine_are_matched_among_many_folders_of_equal_names(tmp_path):
    build(tmp_path, "images/c{0..11}/{0,1}.jpg")
    listed = [f"/elsewhere/images/c{at}/{n}.jpg,k{at}" for at in range(12) for n in (0, 1)]
    write(tmp_path / "train.csv", rows("file,label", *listed))
    index = found(tmp_path).splits["train"]
    pairs = {
        (name, index.classes[at]) for name, at in zip(index.names(), index.labels, strict=True)
    }
    assert pairs == {(f"images/c{at}/{n}.jpg", f"k{at}") for at in range(12) for n in (0, 1)}


@pytest.mark.parametrize("mark", ["val", "test"])
def test_marked_rows_come_from_their_own_folder_only_if_their_names_repeat(tmp_path, mark):
    build(tmp_path, f"images/{{train,{mark}}}/{{0..3}}.jpg")
    for first_marked, folder in ((2, "train"), (0, mark)):
        marked = f"{{{first_marked},{first_marked + 1}}}.jpg,a,{mark}"
        text = rows("file,label,split", "0.jpg,a,train", "1.jpg,b,train", marked)
        names = found(train=write(tmp_path / "train.csv", text)).splits[mark].names()
        assert [name.split("/")[1] for name in names] == [folder] * 2


def test_marked_rows_beside_a_validation_folder_are_left_out_with_a_note(root):
    build(root, "val/{a,b}/9.jpg")
    write(root / "train.csv", lines("file,label,is_valid\n", "{n}.jpg,{label},{odd}", "aabbab"))
    dataset = found(root)
    assert counts(dataset) == "train a=2 b=1 | val a=1 b=1"
    assert "no split lists 3 images" in " ".join(dataset.notes)
