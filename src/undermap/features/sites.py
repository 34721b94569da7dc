"""What a learner knows about a set of places."""

from dataclasses import dataclass, replace

from undermap.core.arrays import Flags, Floats, Ints


@dataclass(frozen=True)
class Sites:
    features: Floats  # float32 and standardised: the embedding's dimensions, then the covariates
    n_embedding: int
    xyz: Floats  # Earth-centred metres
    depth: Floats | None = None  # metres
    embedding_spreads: Floats | None = None  # what each dimension was divided by

    def __len__(self) -> int:
        return len(self.xyz)

    @property
    def embeddings(self) -> Floats:
        return self.features[:, : self.n_embedding]

    @property
    def covariates(self) -> Floats:
        return self.features[:, self.n_embedding :]

    def take(self, rows: Flags | Ints | slice) -> Sites:
        depth = None if self.depth is None else self.depth[rows]
        return replace(self, features=self.features[rows], xyz=self.xyz[rows], depth=depth)

    def without_embeddings(self) -> Sites:
        return replace(self, features=self.covariates, n_embedding=0, embedding_spreads=None)
