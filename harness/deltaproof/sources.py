"""Finding inputs on disk or on the hub, and telling which version of each was found."""

from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

lazy from huggingface_hub import hf_hub_download, snapshot_download
lazy from huggingface_hub.errors import EntryNotFoundError
lazy from sae_lens.loading.pretrained_saes_directory import get_pretrained_saes_directory

from deltaproof.errors import InputError, require
from deltaproof.inputs import Input, Model, PretrainedSAEs, Texts

CONFIGS = "config.json", "adapter_config.json"
MODEL_FILES = ["*.json", "*.txt", "*.model", "*.jinja", "*.safetensors"]


def is_local(source: Input) -> bool:
    if isinstance(source, Model | PretrainedSAEs):
        return Path(source.name).is_dir()
    return not (isinstance(source, Texts) and source.split)


def latest_revision(source: Input) -> str:
    """The commit that a hub name stands for today."""
    if isinstance(source, Texts):
        return dataset_files(source, None)[0].parents[1].name
    if isinstance(source, PretrainedSAEs):
        release = sae_release(source)
        first = next(iter(release.saes_map.values()))
        return _snapshot(source, release.repo_id, None, [f"{first}/*.json"]).name
    return config_file(source, source.name.partition("@")[2] or None).parent.name


def config_file(model: Input, revision: str | None) -> Path:
    """A model's config, or an adapter's, fetched without its weights."""
    require(not Path(model.name).is_file(), f"{model.name} is a file; pass the model's folder to {model.remedy}.")
    if is_local(model):
        files = [file for name in CONFIGS if (file := Path(model.name, name)).exists()]
        require(files, f"The folder {model.name} has no config.json; pass a model's folder to {model.remedy}.")
        return files[0]
    repository = model.name.partition("@")[0]
    with _hub_errors(model):
        with suppress(EntryNotFoundError, OSError):
            return Path(hf_hub_download(repository, CONFIGS[0], revision=revision))
        return Path(hf_hub_download(repository, CONFIGS[1], revision=revision))


def model_folder(model: Model, revision: str) -> Path:
    """The model's files at one revision. The hub is asked only if they are not all here."""
    folder = config_file(model, revision).parent
    complete = folder.joinpath("model.safetensors").exists() and folder.joinpath("tokenizer.json").exists()
    if is_local(model) or complete:
        return folder
    repository = model.name.partition("@")[0]
    folder = _snapshot(model, repository, revision, MODEL_FILES, ignore_patterns=["*/*"])
    if not any(folder.glob("*.safetensors")):
        _snapshot(model, repository, revision, ["pytorch_model*.bin", "adapter_model.bin"])
    return folder


def dataset_files(texts: Texts, revision: str | None) -> list[Path]:
    pattern = f"*/{texts.split}-*.parquet"
    files = sorted(_snapshot(texts, texts.name, revision, [pattern], repo_type="dataset").glob(pattern))
    require(files, f"{texts.name} has no Parquet files for the split {texts.split}; pass a file to {texts.remedy}.")
    return files


def sae_release(saes: PretrainedSAEs) -> Any:
    release = get_pretrained_saes_directory().get(saes.name)
    require(release, f"{saes.name} is neither a folder nor a SAELens release; pass one, or `train`, to {saes.remedy}.")
    return release


def sae_folder(saes: PretrainedSAEs, revision: str, path: str) -> Path:
    """One SAE of a release, at one revision."""
    return _snapshot(saes, sae_release(saes).repo_id, revision, [f"{path}/*"]) / path


def _snapshot(source: Input, repository: str, revision: str | None, patterns: list[str], **options: Any) -> Path:
    with _hub_errors(source):
        return Path(snapshot_download(repository, revision=revision, allow_patterns=patterns, **options))


@contextmanager
def _hub_errors(source: Input) -> Iterator[None]:
    try:
        yield
    except (OSError, ValueError) as error:
        status = getattr(getattr(error.__cause__ or error, "response", None), "status_code", None)
        reason = f"the hub answered {status}" if status else type(error).__name__
        raise InputError(
            f"Cannot get {source.name} from disk or the Hugging Face hub ({reason}); replace it with {source.remedy}."
        ) from error
