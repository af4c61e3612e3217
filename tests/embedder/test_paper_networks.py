"""The networks and the learned baselines of Aytar et al. 2018."""

from functools import cache

import numpy as np
import pytest
import torch

from longplay.embedder.config import EmbedderConfig
from longplay.embedder.data import AUDIO_WINDOW_STEPS, load_dataset, make_full_segment
from longplay.embedder.evaluation.classifiers import (
    compute_balanced_accuracy,
    compute_confusion_matrices,
    load_test_dataset,
)
from longplay.embedder.networks.heads import PaperHeads
from longplay.embedder.networks.paper import PaperAudioEncoder, PaperEmbedder
from longplay.embedder.training.baselines import (
    BASELINES,
    PAPER_LEARNING_RATE,
    count_forward_flops,
    make_baseline_config,
)
from longplay.embedder.training.loop import TrainingShards, train_embedder
from longplay.embedder.training.modules import KeypointTrainingModule, gather_random_crops
from longplay.video.shards import AUDIO_SAMPLES_PER_STEP, Clip
from tests.support.toy_game import make_room_sequence, shuffle_clip, write_clips


def test_networks_have_the_published_shapes():
    audio_encoder = PaperAudioEncoder()
    waveforms = torch.randint(-127, 128, (2, AUDIO_WINDOW_STEPS, AUDIO_SAMPLES_PER_STEP))
    assert audio_encoder.compute_spectrogram(waveforms).shape == (2, 256, 137)
    for embeddings in (PaperEmbedder()(torch.rand(2, 4, 128, 128, 3)), audio_encoder(waveforms)):
        assert embeddings.shape == (2, 1024)
        assert embeddings.norm(dim=1).tolist() == pytest.approx([1, 1])


def test_frame_stack_has_four_consecutive_frames_with_one_crop(tmp_path):
    frames = np.zeros((9, 140, 140, 3), np.uint8)
    frames[..., 0] = np.arange(9)[:, None, None]
    frames[..., 1:] = np.indices((140, 140)).T
    segment = make_full_segment(write_clips(tmp_path, [Clip(frames)]))
    dataset = load_dataset([segment], PaperHeads.input_spec)
    indices = dataset.locate_rows(np.array([1] + [8] * 200))
    corners = gather_random_crops(dataset, indices, np.random.default_rng(0))[:, :, 0, 0]
    assert corners[:2, :, 0].tolist() == [[0, 0, 0, 1], [5, 6, 7, 8]]
    assert (corners[:, :, 1:] == corners[:, :1, 1:]).all()
    assert corners[:, 0, 1:].unique().tolist() == list(range(13))


def test_frame_stacks_span_chunks():
    embedder = PaperEmbedder().eval()
    frames = make_room_sequence(np.random.default_rng(0), 9).frames
    actual = embedder.compute_frame_embeddings(np.split(frames, [1, 3]))
    np.testing.assert_allclose(actual, embedder.compute_frame_embeddings([frames]), atol=1e-5)


@cache
def count_default_flops():
    return EmbedderConfig().steps * count_forward_flops(KeypointTrainingModule(EmbedderConfig()))


@pytest.mark.parametrize("name", BASELINES)
def test_baseline_gets_the_flops_of_the_default(name, monkeypatch):
    monkeypatch.setattr("longplay.embedder.training.baselines.PAPER_BATCH_SIZE", 2)
    config = make_baseline_config(BASELINES[name], EmbedderConfig())
    actual = config.steps * count_forward_flops(BASELINES[name].module_class(config))
    assert actual == pytest.approx(count_default_flops(), rel=0.01)


def train_on_ordered_and_shuffled(name, root, steps):
    """Yield the module, the curve and the shard directory: of an ordered video, then a shuffled."""
    baseline = BASELINES[name]
    config = EmbedderConfig(
        network="paper",
        steps=steps,
        video_pairs=16,
        learning_rate=PAPER_LEARNING_RATE,
        tdc_weight=baseline.tdc_weight,
        cmc_weight=baseline.cmc_weight,
    )
    rng = np.random.default_rng(0)
    ordered = make_room_sequence(rng, 1000)
    for index, clip in enumerate([ordered, shuffle_clip(ordered, rng, shuffle_frames=True)]):
        directory = write_clips(root / str(index), [clip])
        shards = TrainingShards([directory])
        module, curve = train_embedder(shards, config, seed=0, module_class=baseline.module_class)
        yield module, curve, directory


@pytest.mark.slow
@pytest.mark.parametrize("name", ["tcn", "l3"])
def test_baseline_learns_only_from_ordered_video(tmp_path, name):
    ordered_loss, shuffled_loss = (
        np.mean([point[f"{name}_loss"] for point in curve[-12:]])
        for _, curve, _ in train_on_ordered_and_shuffled(name, tmp_path, steps=100)
    )
    assert ordered_loss < 0.9 * shuffled_loss


@pytest.mark.slow
def test_tdc_and_cmc_learn_only_from_ordered_video(tmp_path):
    def evaluate_module(module, directory):
        dataset = load_test_dataset(module.heads, directory, holdout_only=True)
        confusions = compute_confusion_matrices(
            module.embedder, module.heads, dataset, tests_cmc=True
        )
        # Close stacks share frames even when shuffled. In the two last classes, chance is 50.
        return map(compute_balanced_accuracy, (confusions.tdc[4:, 4:], confusions.cmc))

    (ordered_tdc, ordered_cmc), (shuffled_tdc, shuffled_cmc) = (
        evaluate_module(module, directory)
        for module, _, directory in train_on_ordered_and_shuffled("tdc+cmc", tmp_path, steps=200)
    )
    assert ordered_tdc > 62 > shuffled_tdc
    assert ordered_cmc > 23 > shuffled_cmc
