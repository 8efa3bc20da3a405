"""Roots that can be read in two ways, in the notation of `sets.build`."""

from tests.data.roots import AB, AB_VAL, TRAIN, VAL
from tests.data.sets import rows

# Name -> the files, and what comes of each piece of advice.
TWO_READINGS = {
    "a class train with subfolders": (
        ["car/{van,taxi}/0.jpg", "boat/{tug,yacht}/0.jpg", "train/{steam,tram}/0.jpg"],
        ["train boat=2 car=2 train=2", "train steam=1 tram=1"],
    ),
    "only train has subfolders": (
        ["{car,boat}/{0,1}.jpg", "train/{steam,tram}/0.jpg"],
        ["train boat=2 car=2 train=2", "train steam=1 tram=1"],
    ),
    "valid with subfolders": (
        ["{valid,invalid}/{x,y}/0.jpg"],
        ["train invalid=2 valid=2", "train x=1 y=1 | val x=1 y=1"],
    ),
    "splits without labels": (["{train,test}/{0..2}.jpg"], ["train test=3 train=3"]),
    "splits among strays": (
        ["{train,test}_images/{0,1}.jpg", "{misc,more}/0.jpg"],
        ["train misc=1 more=1 test_images=2 train_images=2"],
    ),
    "classes in file names": (
        ["train/{a,b}.{0..2}.jpg", "test1/{0..2}.jpg"],
        [AB, "train test1=3 train=6"],
    ),
    "classes in the names of loose files": (["images/{a,b}_{0..2}.jpg"], [AB]),
    "mostly loose images": (["{0..24}.jpg", "{x,y}/0.jpg"], ["train x=1 y=1"]),
    "a spreadsheet of labels": (["{x,y}/0.jpg", ("labels.xlsx", "")], ["train x=1 y=1"]),
    "a table of other names": (
        ["{x,y}/{0..2}.jpg", ("labels.csv", rows("scan{0..5},a"))],
        ["train x=3 y=3"],
    ),
    "repository": (
        ["Dataset/{a,b}/{0..2}.jpg", "Examples/{a,b}.jpg", ("README.md", "x")],
        [AB, "train Dataset=6 Examples=2"],
    ),
    "repository with a named set": (
        ["leaves/{a,b}/{0..2}.jpg", "images/logo.png", "docs/img/x.png"],
        [AB, "train docs=1 images=1 leaves=6"],
    ),
    "classes in a repository": (
        ["{a,b}/{0..2}.jpg", "assets/{x,y}.png", ("README.md", "x")],
        [AB, "train a=3 assets=2 b=3"],
    ),
    "data under src": (
        ["doc/images/x.jpg", "src/pkg/data/{a,b}/{0..2}.jpg", ("src/pkg/x.py", "")],
        [AB, "train doc=1 src=6"],
    ),
    "a class called docs": (
        ["{docs,memes,selfies}/{0..1}.jpg"],
        ["train memes=2 selfies=2", "train docs=2 memes=2 selfies=2"],
    ),
    "the classes again, with other files": (
        ["{a,b}/{0..2}.jpg", "mixed/{a,b}/9.jpg"],
        [AB, "train a=1 b=1", "train a=3 b=3 mixed=2"],
    ),
    "masks by extension": (["{a,b}/{0..2}.jpg", "mask:{a,b}/{0..2}.png"], [AB, "train a=6 b=6"]),
    "masks by suffix": (
        ["{a,b}/x ({0..2}).png", "mask:{a,b}/x ({0..2})_mask.png", "mask:a/x (0)_mask_1.png"],
        [AB, "train a=7 b=6"],
    ),
    "masks by prefix": (
        ["{a,b}/img_{0..2}.png", "mask:{a,b}/mask_{0..2}.png"],
        [AB, "train a=6 b=6"],
    ),
    "masks in folders": (
        ["train/{a,b}/images/{0..2}.png", "mask:train/{a,b}/mask/{0..2}.png", VAL],
        [AB_VAL, "train a=6 b=6 | val a=1 b=1"],
    ),
    "masks in a tree of their own": (
        ["images/{a,b}/{0..2}.jpg", "mask:masks/{a,b}/{0..2}.png"],
        [AB, AB, "train images=6 masks=6"],
    ),
    "two spellings of a size": (
        ["{CO,Co,Fe}/{0,1}.jpg"],
        ["train CO=2 Co=2 Fe=2", "train Co=4 Fe=2"],
    ),
    "metadata against the folders": (
        [
            TRAIN,
            VAL,
            ("train/metadata.csv", rows("file_name,label", "{a,b}/0.jpg,x", "{a,b}/{1,2}.jpg,y")),
            ("val/metadata.csv", rows("file_name,label", "{a,b}/0.jpg,x")),
        ],
        ["train x=2 y=4 | val x=2", AB_VAL],
    ),
    "a repository of unlabelled photos": (
        ["cells/0.jpg", "doc/{0,1}.jpg", ("README.md", "")],
        ["train cells=1", "train cells=1 doc=2"],
    ),
    "two sets": (
        ["raw_set/{a,b}/0.jpg", "augmented/{a,b}/{0..1}.jpg"],
        ["train augmented=4 raw_set=2", AB, "train a=2 b=2", "train a=1 b=1"],
    ),
    "groups of classes": (
        ["fruit_data/{fig,plum}/0.jpg", "nut_data/{pecan,cashew}/0.jpg"],
        [
            "train fruit_data=2 nut_data=2",
            "train cashew=1 fig=1 pecan=1 plum=1",
            "train fig=1 plum=1",
            "train cashew=1 pecan=1",
        ],
    ),
    "a wrapper and some loose photos": (
        ["flowers/{a,b}/{0..2}.jpg", "from my phone/{0..2}.jpg"],
        ["train flowers=6 from my phone=3", AB],
    ),
    "an augmented copy with other names": (
        ["Original/{a,b}/{0..2}.jpg", "Augmented/{a,b}_aug/{0..2}.jpg"],
        [
            "train Augmented=6 Original=6",
            "train a=3 a_aug=3 b=3 b_aug=3",
            "train a_aug=3 b_aug=3",
            AB,
        ],
    ),
    "a download in parts": (
        ["set-001/set/{a,b}/0.jpg", "set-002/set/{a,b}/{1,2}.jpg"],
        ["train set-001=2 set-002=4", AB, "train a=1 b=1", "train a=2 b=2"],
    ),
    "initials and a stray": (
        ["a/{abbey,arch}/0.jpg", "b/{bar,beach}/0.jpg", "misc/0.jpg"],
        ["train a=2 b=2 misc=1", "train abbey=1 arch=1", "train bar=1 beach=1"],
    ),
    "flat train and test among classes": (
        ["{car,boat,train,test}/0.jpg"],
        ["train boat=1 car=1 test=1 train=1"],
    ),
    "two split sets": (["{x,y}/" + TRAIN, "{x,y}/" + VAL], ["train x=8 y=8", AB_VAL, AB_VAL]),
    "a wrapper and a stray": (
        ["flowers/{a,b}/{0..2}.jpg", "misc/0.jpg"],
        ["train flowers=6 misc=1", AB],
    ),
    "two training folders": (
        ["train_x/{a,b}/{0..2}.jpg", "train_y/{a,b}/0.jpg", VAL],
        [AB_VAL, "train a=1 b=1 | val a=1 b=1"],
    ),
    "folds": (
        [
            "images/{0..3}.jpg",
            ("labels/train_subset0.csv", "0.jpg,a\n1.jpg,b\n"),
            ("labels/val_subset0.csv", "2.jpg,a\n"),
            ("labels/train_subset1.csv", "2.jpg,a\n3.jpg,b\n"),
            ("labels/val_subset1.csv", "1.jpg,b\n"),
        ],
        ["train a=1 b=1 | val a=1", "train a=1 b=1 | val b=1"],
    ),
    "unlabelled validation": ([TRAIN, "val/{0..2}.jpg"], [AB]),
    "a table against the folders": (
        [
            "{north,south}/{0..2}.jpg",
            (
                "labels.csv",
                rows(
                    "file,kind",
                    "north/{0,1}.jpg,a",
                    "south/0.jpg,a",
                    "north/2.jpg,b",
                    "south/{1,2}.jpg,b",
                ),
            ),
        ],
        [AB, "train north=3 south=3"],
    ),
    "a table against the splits": (
        [
            TRAIN,
            VAL,
            (
                "labels.csv",
                rows(
                    "file,label",
                    "train/{a,b}/{0,1}.jpg,x",
                    "train/{a,b}/2.jpg,y",
                    "val/{a,b}/0.jpg,y",
                ),
            ),
        ],
        ["train x=4 y=2 | val y=2", AB_VAL],
    ),
    "two label columns": (
        [
            "doc/x.jpg",
            "src/data/images/c{0..3}.png",
            (
                "src/data/labels.csv",
                rows("images/c0.png  1.0  mono", "images/c1.png  0.5  mono")
                + rows("images/c2.png  1.0  poly", "images/c3.png  0.5  poly"),
            ),
        ],
        ["train 0.5=2 1=2", "train mono=2 poly=2", "train doc=1 src=4"],
    ),
    "several marks in a row": (
        [
            "{0..3}.jpg",
            ("labels.csv", "file,has hat,smiles\n0.jpg,1,1\n1.jpg,1,0\n2.jpg,0,1\n3.jpg,1,0\n"),
        ],
        ["train has hat=2 has hat|smiles=1 smiles=1", "train 0=1 1=3", "train 0=2 1=2"],
    ),
    "two image columns": (
        ["{l,r}{0..3}.jpg", ("train.csv", "left,right,label\nl0.jpg,r0.jpg,a\nl1.jpg,r1.jpg,b\n")],
        ["train a=1 b=1"] * 2,
    ),
    "two label files": (
        [
            "img/{0..3}.jpg",
            ("colour.csv", rows("{0..2}.jpg,red", "3.jpg,tan")),
            ("shape.csv", rows("{0,1}.jpg,a", "{2,3}.jpg,b")),
        ],
        ["train red=3 tan=1", "train a=2 b=2"],
    ),
    "images and something else": (
        ["images/{0..3}.jpg", "thumbs/{0..3}.jpg", ("labels.xlsx", "")],
        ["train images=4 thumbs=4"],
    ),
}
