"""Roots as people publish them, in the notation of `sets.build`."""

import json

from tests.data.sets import rows

AB = "train a=3 b=3"
AB_VAL = "train a=3 b=3 | val a=1 b=1"
AB_TEST = "train a=3 b=3 | test a=1 b=1"
AB_ALL = "train a=3 b=3 | val a=1 b=1 | test a=1 b=1"
TRAIN = "train/{a,b}/{0..2}.jpg"
VAL = "val/{a,b}/0.jpg"

# Name -> the files, what is in them, and the start of each entry that must be left unused.
READ_RIGHT = {
    "suffixes": (
        ["training_set/{a,b}/{0..2}.jpg", "test_set/{a,b}/0.jpg", "single_prediction/x.jpg"],
        AB_TEST,
        ["single_prediction/"],
    ),
    "capitals": (["Training/{a,b}/{0..2}.jpg", "Testing/{a,b}/0.jpg"], AB_TEST, []),
    "run together": (
        ["TrainSet/{a,b}/{0..2}.jpg", "valdata/{a,b}/0.jpg", "test2017/{a,b}/0.jpg"],
        AB_ALL,
        [],
    ),
    "evaluation is the test": (
        ["training/{a,b}/{0..2}.jpg", "{validation,evaluation}/{a,b}/0.jpg"],
        AB_ALL,
        [],
    ),
    "doubled": (
        [
            "seg_train/seg_train/{a,b}/{0..2}.jpg",
            "seg_test/seg_test/{a,b}/0.jpg",
            "seg_pred/seg_pred/{0..3}.jpg",
        ],
        AB_TEST,
        ["seg_pred/"],
    ),
    "wrapped twice": ([f"archive/set/{TRAIN}", f"archive/set/{VAL}"], AB_VAL, []),
    "a wrapper with split words": ([f"train_val/{TRAIN}", f"train_val/{VAL}"], AB_VAL, []),
    "a copy inside": ([TRAIN, VAL, f"xray/{TRAIN}", f"xray/{VAL}"], AB_VAL, ["xray/"]),
    "unlabelled test": ([TRAIN, "test/{0..3}.jpg"], AB, ["test/"]),
    "unlabelled test in a folder": ([TRAIN, VAL, "test/unknown/{0..3}.jpg"], AB_VAL, ["test/"]),
    "one class in val": ([TRAIN, "val/b/{x,y}/0.jpg"], "train a=3 b=3 | val b=2", []),
    "the plain name wins": ([TRAIN, VAL, "train_aug/{a,b}/{0..5}.jpg"], AB_VAL, ["train_aug/"]),
    "a stray folder": ([TRAIN, "new photos/{0..9}.jpg"], AB, ["new photos/"]),
    "splits in classes": (["{a,b}/train/{0..2}.jpg", "{a,b}/test/0.jpg"], AB_TEST, []),
    "classes beside their test": (["{a,b}/{0..2}.jpg", "test/{a,b}/0.jpg"], AB_TEST, []),
    "valid and invalid": (["{valid,invalid}/{0..1}.jpg"], "train invalid=2 valid=2", []),
    "test and control": (["{test,control}/{0..1}.jpg"], "train control=2 test=2", []),
    "a flat test beside classes": (["{a,b,test}/{0..2}.jpg"], AB, ["test/"]),
    "flat splits beside classes": (
        ["{a,b,Val,test_images/test_images,pred}/{0..2}.jpg"],
        AB,
        ["Val/", "pred/", "test_images/"],
    ),
    "a flat test beside a wrapper": (
        [f"Plants/Plants/{TRAIN}", f"Plants/Plants/{VAL}", "test/test/{0..9}.jpg"],
        AB_VAL,
        ["test/"],
    ),
    "a listed test beside classes": (
        ["{a,b}/{0..2}.jpg", "test/{x,y}.jpg", ("test.csv", "file,label\nx.jpg,a\ny.jpg,b\n")],
        AB_TEST,
        [],
    ),
    "classes that sound like splits": (
        ["{valid,expired,forged}/0.jpg"],
        "train expired=1 forged=1 valid=1",
        [],
    ),
    "albums": (
        ["Takeout/Photos/{Cats,Test drive,Train trip}/0.jpg"],
        "train Cats=1 Test drive=1 Train trip=1",
        [],
    ),
    "only the test is named": (["rps/{a,b}/{0..2}.jpg", "rps-test-set/{a,b}/0.jpg"], AB_TEST, []),
    "images beside val": (["images/{a,b}/{0..2}.jpg", VAL], AB_VAL, []),
    "padded folders and a test table above them": (
        [
            "Signs/Training/{00000,00001}/{0..2}.png",
            "Signs/Final_Test/Images/t{0,1}.png",
            ("GT-final_test.csv", "Filename;Width;ClassId\nt0.png;31;0\nt1.png;32;1\n"),
        ],
        "train 00000=3 00001=3 | test 00000=1 00001=1",
        [],
    ),
    "kinds inside classes": (["a/{pug,lab,husky}/0.jpg", "b/{manx,rex,korat}/0.jpg"], AB, []),
    "kinds inside most classes": (
        ["cat/{manx,rex}/0.jpg", "dog/{lab,pug}/0.jpg", "fox/0.jpg"],
        "train cat=2 dog=2 fox=1",
        [],
    ),
    "a spreadsheet for each class": (
        ["{a,b}/{0..2}.jpg", ("a.metadata.xlsx", ""), ("b.metadata.xlsx", "")],
        AB,
        ["a.metadata.xlsx", "b.metadata.xlsx"],
    ),
    "predictions beside classes": (
        [
            "{a,b}/{0..2}.jpg",
            ("predictions.csv", rows("path,class", "{a,b}/0.jpg,a", "{a,b}/{1,2}.jpg,b")),
        ],
        AB,
        ["predictions.csv"],
    ),
    "split words in classes": (
        ["{bullet_train,test_tube,cup,pen}/images/0.jpg"],
        "train bullet_train=1 cup=1 pen=1 test_tube=1",
        [],
    ),
    "classes with a folder's name": (
        ["static/0.jpg", "{ALL,code,raw}/{0,1}.jpg", ("README.md", "")],
        "train ALL=2 code=2 raw=2 static=1",
        [],
    ),
    "clips in classes": (["{a,b}/clip{0..2}/0.jpg"], AB, []),
    "a class train in splits": (
        ["{train,val}/{car,train}/0.jpg"],
        "train car=1 train=1 | val car=1 train=1",
        [],
    ),
    "valid and invalid in splits": (
        ["{train,test}/{valid,invalid}/0.jpg"],
        "train invalid=1 valid=1 | test invalid=1 valid=1",
        [],
    ),
    "initials": (
        ["a/{abbey,arch}/0.jpg", "b/bakery/shop/0.jpg"],
        "train abbey=1 arch=1 bakery/shop=1",
        [],
    ),
    "initials in a split": (
        ["train/{a/abbey,b/beach}/0.jpg", "val/{abbey,beach}/1.jpg"],
        "train abbey=1 beach=1 | val abbey=1 beach=1",
        [],
    ),
    "letters": (["{A,a,b}/0.jpg"], "train A=1 a=1 b=1", []),
    "spellings": (
        ["Daisy/0.jpg", "daisy/{1,2}.jpg", "daisy /3.jpg", "rose/0.jpg"],
        "train daisy=4 rose=1",
        [],
    ),
    "spellings in a table": (
        [
            "{0..4}.jpg",
            ("train.csv", rows("{0,1}.jpg,bee", "2.jpg,bee.", "3.jpg,\uff42ee", "4.jpg,bee\0")),
        ],
        "train bee=5",
        [],
    ),
    "spellings across splits": ([TRAIN, "val/{A ,b}/0.jpg"], AB_VAL, []),
    "batches in classes": (["{a,b}/{2019,2020-06,batch_3}/0.jpg"], AB, []),
    "subfolders in one class": (["a/{x,y,z}/0.jpg", "b/{0..2}.jpg"], AB, []),
    "subfolders under a split": (["train/{a,b}/{x,y,z}/0.jpg"], AB, []),
    "unlabelled beside classes": (["{a,b,unlabeled}/{0..2}.jpg"], AB, ["unlabeled/"]),
    "classes twice": (["{a,b}/{0..2}.jpg", "cells/{a,b}/{0..2}.jpg"], AB, ["cells/"]),
    "a split in parts": (
        ["train/part1/{a,b}/0.jpg", "train/part2/{a,b}/{1,2}.jpg", VAL],
        AB_VAL,
        [],
    ),
    "test beside the wrapped splits": (
        [f"train/{TRAIN}", f"train/{VAL}", "test/{a,b}/0.jpg"],
        AB_ALL,
        [],
    ),
    "class names beside numbered files": (
        ["{a,b}/{0..2}.jpg", ("labels.txt", "0 b\n1 a\n")],
        AB,
        ["labels.txt"],
    ),
    "class names in another encoding": (
        ["{a,b}/{0..2}.jpg", ("labels.txt", b"\xe9\n\xe8\n")],
        AB,
        ["labels.txt"],
    ),
    "checksums": (
        [
            "{a,b}/{0..2}.jpg",
            ("md5.txt", "".join(f"{n:032x}  {'ab'[n % 2]}/{n // 2}.jpg\n" for n in range(6))),
        ],
        AB,
        ["md5.txt"],
    ),
    "ground truth and metadata": (
        [
            "Training_Input/i{1..6}.jpg",
            (
                "Training_GroundTruth.csv",
                rows("image,a,b,UNK", "i{1..3},1.0,0.0,0.0", "i{4..6},0.0,1.0,0.0"),
            ),
            (
                "Training_Metadata.csv",
                rows("image,age,sex", "i{1,2},5,m", "i{3,4},6,m", "i{5,6},6,f"),
            ),
        ],
        AB,
        ["Training_Metadata.csv"],
    ),
    "photos that share a name": (["{a,b}/{0.jpg,0.png,1.jpg}"], AB, []),
    "photos of masks": (["{mask,no_mask}/{0,0_mask}.jpg"], "train mask=2 no_mask=2", []),
    "ids in train.csv": (
        [
            "train_images/{a,b}{0..2}.png",
            "test_images/t{0..1}.png",
            ("train.csv", rows("id_code,diagnosis", "a{0..2},a", "b{0..2},b")),
            ("test.csv", rows("id_code", "t{0..1}")),
            ("sample_submission.csv", rows("id_code,diagnosis", "t{0..1},a")),
        ],
        AB,
        ["test.csv", "test_images/"],
    ),
    "splits numbered alike": (
        ["{train,test}/{1..6}.png", ("trainLabels.csv", rows("id,label", "{1..3},a", "{4..6},b"))],
        AB,
        ["test/"],
    ),
    "labels.csv numbered alike": (
        ["{test,train}/{1..6}.png", ("labels.csv", rows("id,breed", "{1..3},a", "{4..6},b"))],
        AB,
        ["test/"],
    ),
    "labels.csv for two folders": (
        [
            "train/{1..6}.png",
            "test/{7,8}.png",
            ("labels.csv", rows("id,kind", "{1..3},a", "{4..6},b", "7,a", "8,b")),
        ],
        AB_TEST,
        [],
    ),
    "a test table without the label": (
        [
            "jpeg/train/x{1..6}.jpg",
            "jpeg/test/y{1..4}.jpg",
            ("train.csv", rows("image_name,sex,target", "x{1..3},f,a", "x{4..6},m,b")),
            ("test.csv", rows("image_name,sex", "y{1,2},f", "y{3,4},m")),
        ],
        AB,
        ["jpeg/test/", "test.csv"],
    ),
    "a split column": (
        [
            "img/{1..10}.jpg",
            (
                "data.csv",
                rows(
                    "file,class,split",
                    "{1..3}.jpg,a,train",
                    "{4..6}.jpg,b,train",
                    "7.jpg,a,valid",
                    "8.jpg,b,valid",
                    "9.jpg,a,test",
                    "10.jpg,b,test",
                ),
            ),
        ],
        AB_ALL,
        [],
    ),
    "is_valid": (
        [
            "{a,b}/{0..3}.jpg",
            ("list.csv", rows("path,is_valid", "{a,b}/{0..2}.jpg,False", "{a,b}/3.jpg,True")),
        ],
        AB_VAL,
        [],
    ),
    "images in parts": (
        [
            "set_images_part_1/i{1,2,4}.jpg",
            "set_images_part_2/i{3,5,6}.jpg",
            (
                "set_metadata.csv",
                rows("lesion_id,image_id,dx,sex", "l1,i{1..3},a,f", "l2,i{4,5},b,f", "l3,i6,b,m"),
            ),
        ],
        AB,
        [],
    ),
    "one-hot in each split": (
        [
            "train/{1..7}.jpg",
            "{valid,test}/{1,2}.jpg",
            (
                "train/_classes.csv",
                rows(
                    "filename, Unlabeled, a, b",
                    "{1..3}.jpg, 0, 1, 0",
                    "{4..6}.jpg, 0, 0, 1",
                    "7.jpg, 1, 0, 0",
                ),
            ),
            *(
                (f"{split}/_classes.csv", "filename, a, b\n1.jpg, 1, 0\n2.jpg, 0, 1\n")
                for split in ("valid", "test")
            ),
        ],
        AB_ALL,
        [],
    ),
    "metadata.jsonl": (
        [
            "data/train/{0..5}.png",
            (
                "data/train/metadata.jsonl",
                "\n".join(
                    json.dumps({"file_name": f"{n}.png", "text": f"no. {n}", "label": "ab"[n % 2]})
                    for n in range(6)
                ),
            ),
        ],
        AB,
        [],
    ),
    "lists of paths": (
        [
            "images/{a,b}/{0..3}.jpg",
            ("meta/train.txt", rows("{a,b}/{0..2}")),
            ("meta/test.txt", rows("{a,b}/3")),
            ("meta/labels.txt", "A\nB\n"),
        ],
        AB_TEST,
        ["meta/labels.txt"],
    ),
    "only a validation list": (["{a,b}/{0..3}.jpg", ("val.txt", rows("{a,b}/3.jpg"))], AB_VAL, []),
    "a validation list within train": (
        ["train/{a,b}/{0..3}.jpg", ("val.txt", "a/3.jpg a\nb/3.jpg b\n")],
        AB_VAL,
        [],
    ),
    "ids in lists and labels apart": (
        [
            "images/i{1..8}.jpg",
            ("labels.csv", rows("id,label", "i{1,2,3,7},a", "i{4,5,6,8},b")),
            ("splits/train.txt", rows("i{1..6}")),
            ("splits/test.txt", rows("i{7,8}")),
        ],
        AB_TEST,
        [],
    ),
    "birds": (
        [
            "set/images/{a,b}/{0..3}.jpg",
            ("set/images.txt", "".join(f"{n + 1} {'ab'[n // 4]}/{n % 4}.jpg\n" for n in range(8))),
            ("set/train_test_split.txt", rows("{1,2,3,5,6,7} 1", "{4,8} 0")),
            ("set/image_class_labels.txt", rows("{1..4} 1", "{5..8} 2")),
        ],
        AB_TEST,
        [],
    ),
    "pets": (
        [
            "images/{a,b,c}_{1..2}.jpg",
            "mask:annotations/trimaps/{a,b,c}_{1..2}.png",
            ("annotations/trainval.txt", "a_1 1 1 1\nb_1 2 1 2\nc_1 3 2 1\na_2 1 1 1\n"),
            ("annotations/test.txt", "b_2 2 1 2\nc_2 3 2 1\n"),
            ("annotations/list.txt", "#Image CLASS-ID SPECIES BREED ID\na_1 1 1 1\n"),
        ],
        "train a=2 b=1 c=1 | test b=1 c=1",
        ["annotations/list.txt", "annotations/trimaps/"],
    ),
    "numbers in meta": (
        [
            TRAIN,
            "val/{x,y}.jpg",
            ("meta/train.txt", rows("a/{0..2}.jpg 1", "b/{0..2}.jpg 0")),
            ("meta/val.txt", "x.jpg 0\ny.jpg 0\n"),
        ],
        "train a=3 b=3 | val b=2",
        [],
    ),
    "paths from another machine": (
        [
            "train/{a,b}/{0..2}.jpg",
            (
                "train.csv",
                rows(
                    "path,label",
                    r"C:\data\train\a\{0..2}.jpg,a",
                    "/kaggle/input/set/train/b/{0..2}.jpg,b",
                ),
            ),
        ],
        AB,
        [],
    ),
    "names that need their class": (
        [
            "train/{a,b}/{0..2}.jpg",
            ("train.csv", rows("subject,classname,img", "p1,a,{0..2}.jpg", "p2,b,{0..2}.jpg")),
        ],
        AB,
        [],
    ),
    "a table that agrees": (
        [
            TRAIN,
            VAL,
            (
                "noisy.csv",
                rows(
                    "path,noisy_0,noisy_9",
                    "train/a/{0..2}.jpg,a,b",
                    "train/b/0.jpg,b,b",
                    "train/b/{1,2}.jpg,b,a",
                ),
            ),
        ],
        AB_VAL,
        ["noisy.csv"],
    ),
    "credits": (
        [
            TRAIN,
            VAL,
            ("authors.csv", rows("file,author", "train/{a,b}/0.jpg,Ann", "train/{a,b}/1.jpg,Bo")),
        ],
        AB_VAL,
        ["authors.csv"],
    ),
    "a zip left beside": (["{a,b}/{0..2}.jpg", ("photos.zip", "not opened")], AB, ["photos.zip"]),
    "a broken test table": (
        [TRAIN, "test/{0,1}.jpg", ("test.csv", "file,label\n0.jpg,a\n1.jpg,b\n2.jpg,a\n")],
        AB,
        ["the test split"],
    ),
}
