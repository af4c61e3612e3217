import shutil
import sys
import tarfile
from pathlib import Path

import pytest

from tests.stored.make_samples import write_samples
from tests.support.stored import BUNDLE_WITH_DIGESTS, CURRENT_SAMPLES, ExecutionDetector

BUNDLE_PATHS = sorted(Path(__file__).parent.glob("*.tar.xz"))


@pytest.fixture(scope="package")
def sample_root(tmp_path_factory):
    """Has one directory for each bundle, and one with the samples that the code writes now."""
    root = tmp_path_factory.mktemp("samples")
    for path in BUNDLE_PATHS:
        with tarfile.open(path) as bundle:
            bundle.extractall(root / path.name, filter="data")
    write_samples(root / CURRENT_SAMPLES)
    return root


@pytest.fixture(params=[*(path.name for path in BUNDLE_PATHS), CURRENT_SAMPLES])
def sample_directory(request, sample_root):
    return sample_root / request.param


@pytest.fixture
def copy_sample(sample_root, tmp_path):
    """A function that copies a sample's file, with the other files of its directory."""

    def copy_file(relative_path, bundle=BUNDLE_WITH_DIGESTS):
        source = sample_root / bundle / Path(relative_path).parts[0]
        if source.is_dir():
            shutil.copytree(source, tmp_path / source.name, dirs_exist_ok=True)
        else:
            shutil.copy(source, tmp_path)
        return tmp_path / relative_path

    return copy_file


@pytest.fixture
def execution_detector(tmp_path, monkeypatch):
    monkeypatch.syspath_prepend(tmp_path)
    monkeypatch.chdir(tmp_path)
    yield ExecutionDetector(tmp_path)
    sys.modules.pop(ExecutionDetector.module_name, None)
