"""Opening an index for more documents, whether or not it exists yet."""

from pathlib import Path

from xlnet_retrieval.index.folder import holds_index, require_vacant
from xlnet_retrieval.index.index import Index
from xlnet_retrieval.storage.vectors.stores import require_usable


def open_or_create(
    folder: Path,
    model: str | None,
    *,
    device: str,
    precision: str,
    language: str | None = None,
    vectors: str | None = None,
    **walk: int | None,
) -> Index:
    """Settings that are None take the index's own, or else the model's. Others must match it.

    The language and the place of the vectors are exceptions: neither changes a vector.
    """
    if not holds_index(folder.expanduser()):
        from xlnet_retrieval.encoder.encoder import Encoder

        require_vacant(folder.expanduser())  # before a download, not after
        require_usable(vectors)
        encoder = Encoder.load(model, device=device, precision=precision, **walk)
        return Index.create(folder, encoder, language=language, vectors=vectors)
    index = Index.open(folder, device=device, precision=precision)
    try:
        if model is not None:
            index._model.require_model(folder, model)
        index._model.require_walk(folder, **walk)
        index._take_language(language)
        index._take_vectors(vectors)
    except BaseException:
        index.close()
        raise
    return index
