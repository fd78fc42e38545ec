"""The store of frozen layers' vectors saves work, and never changes a result."""

import shutil
from concurrent.futures import ThreadPoolExecutor

import pytest
import torch
from helpers import SOURCE, TRANSLATION, train, weights

import qe_mtl_nb as qe
from qe_mtl_nb.modeling.frozen_layers import FrozenLayers
from qe_mtl_nb.modeling.vector_store import VectorStore
from qe_mtl_nb.training import trainer

pytestmark = pytest.mark.filterwarnings("ignore:The run collapsed")
FROZEN = {"frozen_layers": 1, "adapter_rank": 2, "gaps": "neighbours", "pooling": "mean", "window": 48}


@pytest.fixture(autouse=True)
def store(tmp_path, monkeypatch):
    monkeypatch.setattr(trainer, "cache_folder", lambda: tmp_path)
    return tmp_path / "vectors"


@pytest.fixture
def computed(monkeypatch):
    """The windows that went through the frozen layers."""
    windows, compute = [], FrozenLayers._compute
    monkeypatch.setattr(FrozenLayers, "_compute", lambda self, inputs: windows.extend(inputs) or compute(self, inputs))
    return windows


def without_store(corpus, **fields):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("QE_MTL_VECTORS_GB", "0")
        return train(corpus, **fields)


def assert_same(first, second):
    torch.testing.assert_close(weights(first), weights(second), atol=1e-4, rtol=0)


def test_each_window_is_computed_once_for_all_epochs_methods_and_seeds(small, store, computed):
    expected = without_store(small, **FROZEN)
    assert not store.exists()
    assert_same(train(small, **FROZEN), expected)
    count = len(computed)
    assert count == len(list(store.iterdir())) > len(small["train"]) + len(small["dev"])
    assert_same(train(small, **FROZEN), expected)
    train(small, **FROZEN, method="ls", seed=1).predict([SOURCE * 2], [TRANSLATION])
    assert len(computed) == count and store.stat().st_mode & 0o077 == 0


def test_another_depth_arithmetic_or_encoder_has_its_own_vectors(small, model_folder, tmp_path, computed):
    base = tmp_path / "base"
    shutil.copytree(model_folder, base)
    fields = FROZEN | {"encoder": str(base), "epochs": 1}
    train(small, **fields)
    count = len(computed)
    train(small, **fields | {"frozen_layers": 2, "adapter_rank": None, "freeze_embeddings": True})
    assert len(computed) == 2 * count
    shutil.rmtree(base)
    train(small, base)
    train(small, **fields)
    assert len(computed) == 3 * count
    train(small, **fields, precision="bfloat16")
    assert len(computed) > 3 * count


@pytest.mark.parametrize("change", [{"dropout": 0.1}, {"gaps": "tokens"}, {"adapter_rank": None}, {"frozen_layers": 0}])
def test_layers_whose_output_changes_are_not_stored(small, store, change):
    train(small, **FROZEN | change)
    assert not store.exists()


def test_damaged_cut_and_misnamed_entries_are_computed_again(small, store, computed):
    expected = train(small, **FROZEN)
    cut, changed, empty, misnamed, other, *_ = store.iterdir()
    cut.write_bytes(cut.read_bytes()[:-128])
    changed.write_bytes(changed.read_bytes()[:-4] + b"1234")
    empty.write_bytes(b"")
    shutil.copy(other, misnamed)
    computed.clear()
    assert_same(train(small, **FROZEN), expected)
    assert len(computed) == 4


def test_a_store_that_cannot_be_written_costs_only_time(small, store):
    store.write_text("not a folder")
    assert_same(train(small, **FROZEN), without_store(small, **FROZEN))


def test_two_writers_stay_within_the_limit_and_never_read_a_wrong_entry(store):
    def content(number):
        return bytes([number]) * 400

    def work(numbers):
        own, hits = VectorStore(store, limit=20_000), 0
        for number in numbers:
            own.put(str(number), content(number))
            found = own.get(str(number - 1))
            assert found in (None, content(number - 1))
            hits += found is not None
        return hits

    with ThreadPoolExecutor(2) as pool:
        assert min(pool.map(work, [range(1, 250)] * 2)) > 0
    assert 10_000 < sum(path.stat().st_size for path in store.iterdir()) <= 20_000


def test_a_limit_that_is_no_number_is_refused(small, monkeypatch):
    monkeypatch.setenv("QE_MTL_VECTORS_GB", "5GB")
    with pytest.raises(qe.InputError, match="QE_MTL_VECTORS_GB"):
        train(small, **FROZEN)
