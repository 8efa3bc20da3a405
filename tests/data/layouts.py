"""One small data set, written in every layout."""

import io
import json
import tarfile

import numpy as np
import pyarrow
import pyarrow.parquet
import scipy.io

from tests.photos import tinted, write

CLASSES = ["n01440764", "n02119789", "n15075141"]
DEVKIT_IDS = [3, 1, 2]
TRAIN = [
    (f"{name}_{n}", at, tinted(at, [0, at, n])) for at, name in enumerate(CLASSES) for n in range(4)
]
VAL = [
    (f"ILSVRC2012_val_{n:08}", at, tinted(at if n != 5 else 0, [1, n]))
    for n, at in enumerate([2, 0, 1, 1, 2, 0, 2], 1)
]
SPLITS = {"train": TRAIN, "val": VAL}


def tar(members, mode="w"):
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode=mode) as archive:
        for name, data in members:
            info = tarfile.TarInfo(name)
            info.size = len(data)
            archive.addfile(info, io.BytesIO(data))
    return file.getvalue()


def devkit_files(year=2012, folder="ILSVRC2012_devkit_t12/data"):
    rows = [(number, name, 0) for number, name in sorted(zip(DEVKIT_IDS, CLASSES, strict=True))]
    dtype = [(f"ILSVRC{year}_ID", "O"), ("WNID", "O"), ("num_children", "O")]
    meta = io.BytesIO()
    scipy.io.savemat(meta, {"synsets": np.array([*rows, (4, "n00000001", 3)], dtype)})
    truth = "".join(f"{DEVKIT_IDS[label]}\n" for _, label, _ in VAL).encode()
    return [
        (f"{folder}/meta.mat", meta.getvalue()),
        (f"{folder}/ILSVRC{year}_validation_ground_truth.txt", truth),
    ]


def _files(folder, split, pattern):
    for name, label, data in SPLITS[split]:
        write(folder / pattern.format(name=name, wnid=CLASSES[label]), data)


def folders(root):
    _files(root, "train", "train/{wnid}/{name}.JPEG")
    _files(root, "val", "Validation/{wnid}/nested/{name}.jpg")


def flat_with_devkit(root):
    _files(root, "train", "train/{wnid}/{name}.JPEG")
    _files(root, "val", "val/{name}.JPEG")
    for name, data in devkit_files():
        write(root / name, data)


def _class_tars():
    for at, wnid in enumerate(CLASSES):
        yield (
            f"{wnid}.tar",
            tar((f"{name}.JPEG", data) for name, label, data in TRAIN if label == at),
        )


def official_tars(root):
    write(root / "ILSVRC2012_img_train.tar", tar(_class_tars()))
    write(
        root / "ILSVRC2012_img_val.tar", tar((f"{name}.JPEG", data) for name, _, data in VAL[::-1])
    )
    write(root / "ILSVRC2012_devkit_t12.tar.gz", tar(devkit_files(), "w:gz"))


def official_tars_of_2010(root):
    """Its test split is the validation images again, labelled in reverse."""
    write(root / "ILSVRC2010_images_train.tar", tar(_class_tars()))
    for split in ("val", "test"):
        names = (f"{split}/ILSVRC2010_{split}_{n:08}.JPEG" for n in range(1, len(VAL) + 1))
        images = zip(names, (data for _, _, data in VAL), strict=True)
        write(root / f"ILSVRC2010_images_{split}.tar", tar(images))
    files = devkit_files(2010, "devkit-1.0/data")
    write(root / "ILSVRC2010_devkit-1.0.tar.gz", tar(files, "w:gz"))
    truth = "".join(f"{DEVKIT_IDS[label]}\n" for _, label, _ in VAL[::-1])
    write(root / "ILSVRC2010_test_ground_truth.txt", truth)


def half_extracted(root):
    official_tars(root)
    (root / "ILSVRC2012_img_train.tar").unlink()
    for name, data in _class_tars():
        write(root / "train" / name, data)


def kaggle(root):
    _files(root / "ILSVRC/Data/CLS-LOC", "train", "train/{wnid}/{name}.JPEG")
    _files(root / "ILSVRC/Data/CLS-LOC", "val", "val/{name}.JPEG")
    rows = [f"{name},{CLASSES[at]} 1 2 3 4 {CLASSES[at]} 5 6 7 8 " for name, at, _ in VAL[::-1]]
    write(root / "LOC_val_solution.csv", "\n".join(["ImageId,PredictionString", *rows]))


def caffe(root):
    _files(root, "train", "train/{wnid}/{name}.JPEG")
    _files(root, "val", "val/{name}.JPEG")
    write(root / "train.txt", "".join(f"{CLASSES[at]}/{name}.JPEG {at}\n" for name, at, _ in TRAIN))
    write(root / "val.txt", "".join(f"val/{name}.jpeg {at}\n" for name, at, _ in VAL))


def tiny_imagenet(root):
    _files(root, "train", "train/{wnid}/images/{name}.JPEG")
    _files(root, "val", "val/images/{name}.JPEG")
    write(root / "train" / CLASSES[0] / "boxes.txt", "")
    rows = (f"{name}.JPEG\t{CLASSES[at]}\t0\t1\t2\t3\n" for name, at, _ in VAL)
    write(root / "val/val_annotations.txt", "".join(rows))


def webdataset(root):
    for split, samples in (("train", TRAIN), ("validation", VAL)):
        for number, shard in enumerate((samples[:3], samples[3:])):
            pairs = (((f"{n}.cls", b"%d" % (2 - at)), (f"{n}.jpg", data)) for n, at, data in shard)
            write(
                root / f"set-{split}-{number:04}.tar", tar(each for pair in pairs for each in pair)
            )
    write(root / "classes.txt", "\n".join(CLASSES[::-1]))


def parquet(root):
    info = {"info": {"features": {"label": {"names": CLASSES[::-1], "_type": "ClassLabel"}}}}
    (root / "data").mkdir(parents=True)
    for split, samples in (("train", TRAIN), ("validation", VAL)):
        rows = [{"image": {"bytes": data, "path": n}, "label": 2 - at} for n, at, data in samples]
        table = pyarrow.Table.from_pylist(rows, metadata={"huggingface": json.dumps(info)})
        path = root / f"data/{split}-00000-of-00001.parquet"
        pyarrow.parquet.write_table(table, path, row_group_size=3)


LAYOUTS = [
    folders,
    flat_with_devkit,
    official_tars,
    half_extracted,
    kaggle,
    caffe,
    tiny_imagenet,
    webdataset,
    parquet,
]
