"""Binary codes against exact search and random projections, and the time of one large query."""

import argparse
import timeit

import numpy as np

from trainer.analysis.codes import Encoder, train_encoder
from trainer.analysis.search import Matches, nearest_codes, nearest_features
from trainer.config.compose import compose
from trainer.data.splits import open_splits
from trainer.evaluation.classifier import read_backbone
from trainer.evaluation.features import Extractor
from trainer.system.hardware import choose_runtime

BITS = 256
TOP = 10


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("root", help="the data set")
    parser.add_argument("--checkpoint", default="pretrained:inceptionv3")
    parser.add_argument("--images", type=int, default=2200, help="one in 11 is a query")
    args = parser.parse_args()
    data = compose("train", [f"data.root={args.root}"])[0].data
    train = open_splits(data).train
    index = train.select(train.spaced(args.images))
    weights = read_backbone([args.checkpoint], None).at_crop()
    features = Extractor(weights, choose_runtime("auto", "auto"), data).features(index)[:]
    is_query = np.arange(len(index)) % 11 == 0
    stored, queries = features[~is_query], features[is_query]

    def precision(matches: list[Matches]) -> str:
        found = index.labels[~is_query][[[row for row, _ in nearest] for nearest in matches]]
        return f"{(found == index.labels[is_query, None]).mean():.1%}"

    def searched(encoder: Encoder) -> list[Matches]:
        words = encoder(stored).T.copy()
        return [nearest_codes(words, code, TOP) for code in encoder(queries)]

    random = np.random.default_rng(0)
    trained = train_encoder(stored, BITS)
    print(f"same-class precision at {TOP}, {len(queries)} queries among {len(stored):,} photos")
    print("  exact", precision(nearest_features(stored, queries, TOP)))
    print("  auto-encoder", precision(searched(trained)))
    for _ in range(3):
        projection = trained._replace(weight=random.normal(size=trained.weight.shape))
        print("  random projections", precision(searched(projection)))
    words = random.integers(2**64, size=(BITS // 64, 1_281_167), dtype=np.uint64)
    seconds = timeit.timeit(lambda: nearest_codes(words, words[:, 0], TOP), number=20) / 20
    print(f"one query among {words.shape[1]:,} codes: {seconds * 1000:.0f} ms")


if __name__ == "__main__":
    main()
