"""Small label files, and the labels that are read from them."""

from tests.photos import write

LABELS = ["sea lion", "cat", "cat", "sea lion", "dog", "dog"]


def labelled(dataset, split="train"):
    """The labels in the order of the images' names."""
    index = dataset.splits[split]
    return [index.classes[at] for _, at in sorted(zip(index.names(), index.labels, strict=True))]


def lines(header, row, labels=LABELS):
    return header + "".join(
        row.format(n=n, back=5 - n, label=label, odd=n % 2) + "\n" for n, label in enumerate(labels)
    )


def table_of(root, header, cells):
    for number in range(len(cells)):
        write(root / f"images/i{number}.jpg", b"")
    body = (f"i{number}.jpg,{row}\n" for number, row in enumerate(cells))
    write(root / "labels.csv", f"file,{header}\n" + "".join(body))
    return root
