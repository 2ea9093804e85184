"""Opening an index for more documents, whether or not it exists yet."""

from pathlib import Path

from xlnet_retrieval.index.folder import holds_index, require_vacant
from xlnet_retrieval.index.index import Index


def open_or_create(
    folder: Path, model: str | None, *, device: str, precision: str, **walk: int | None
) -> Index:
    """Settings that are None take the index's own, or else the model's. Others must match it."""
    if not holds_index(folder.expanduser()):
        from xlnet_retrieval.encoder.encoder import Encoder

        require_vacant(folder.expanduser())  # before a download, not after
        return Index.create(folder, Encoder.load(model, device=device, precision=precision, **walk))
    index = Index.open(folder, device=device, precision=precision)
    try:
        if model is not None:
            index._model.require_model(folder, model)
        index._model.require_walk(folder, **walk)
    except BaseException:
        index.close()
        raise
    return index
