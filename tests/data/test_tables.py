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
    assert labelled(found(root)) == labels


def test_a_long_table_is_read_whole_though_judged_by_a_sample(tmp_path):
    for number in range(4000):
        write(tmp_path / f"images/i{number}.jpg", b"")
    table = rows("id,label", "i{0..3997},a", "i3998,b", "i3999,NA")
    assert counts(found(build(tmp_path, ("labels.csv", table)))) == "train a=3998 b=1"


def test_the_label_may_come_first_with_a_space(root):
    write(root / "train.txt", lines("", "{odd} train/{n}.jpg"))
    assert labelled(found(root)) == list("010101")


def test_missing_labels_are_left_out_and_counted(root):
    write(root / "train.csv", lines("", "{n}.jpg,{label}", ["None", "NA", "#N/A", "-1", "", "0"]))
    dataset = found(root)
    assert counts(dataset) == "train 0=1 None=1"
    assert "left out 4 images" in dataset.notes[0]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", [-1, 1] * 3))
    assert counts(found(root)) == "train -1=3 1=3"


def test_one_hot_cells_as_spreadsheets_leave_them(root):
    marks = ["1E+00,0E+00,0", "0,1,n/a", "0,0,1", "1,0,0", "#N/A,0,0", "0,1,0"]
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", marks))
    assert counts(found(root)) == "train a=2 b=2 c=1"
    write(root / "train.csv", lines("file,a,b,c\n", "{n}.jpg,{label}", [*marks[:5], "0,0,maybe"]))
    with pytest.raises(UserError, match="line 7 does not give one class"):
        found(root)


def test_spellings_are_merged(root):
    labels = ["Daisy", "daisy", '"daisy "', "wild  rose", "Wild Rose", "Wild Rose"]
    write(root / "train.csv", lines("", "{n}.jpg,{label}", labels))
    assert counts(found(root)) == "train Wild Rose=3 daisy=3"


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
    assert found(tmp_path, label_column="fine").unused == ["data/test-0.parquet: it has no labels"]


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
    assert "left out the rows that are marked val" in " ".join(dataset.notes)
