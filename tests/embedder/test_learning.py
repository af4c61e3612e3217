"""Each objective of the default embedder learns in a toy game, and its control does not."""

import numpy as np
import pytest
import torch

from longplay.embedder.config import EmbedderConfig
from longplay.embedder.context import compute_outline_features, embed_video
from longplay.embedder.evaluation.bundle import EmbedderBundle, load_bundle
from longplay.embedder.evaluation.classifiers import compute_balanced_accuracy, compute_cmc_metrics
from longplay.embedder.networks.keypoint import make_cell_centers
from longplay.embedder.serialization import save_embedder
from longplay.embedder.training.loop import TrainingShards, make_metadata, train_embedder
from longplay.video.shards import Clip
from tests.support.toy_game import (
    make_control_clips,
    make_diagonal_walk,
    make_random_walk,
    render_frame,
    sample_positions,
    shuffle_clip,
    write_clips,
)

ZERO_WEIGHTS = {f"{name}_weight": 0 for name in ("tdc", "cmc", "control", "scene", "footing")}


@pytest.fixture(scope="module")
def train_bundle(tmp_path_factory):
    """A function that trains with only the named losses, and returns the bundle and the curve."""
    clips = make_control_clips(np.random.default_rng(0))
    control_directory = write_clips(tmp_path_factory.mktemp("control"), clips)

    def train(video_directories, losses, **parameters):
        weights = ZERO_WEIGHTS | {f"{name}_weight": 1 for name in losses}
        shards = TrainingShards(video_directories, control_directory)
        module, curve = train_embedder(shards, EmbedderConfig(**parameters, **weights), seed=0)
        metadata = make_metadata(module, "toy", {path.name: path for path in video_directories})
        return EmbedderBundle(module.embedder, metadata, module.heads), curve

    return train


@pytest.fixture(scope="module")
def walk_directory(tmp_path_factory):
    clip = make_diagonal_walk(np.random.default_rng(1))
    return write_clips(tmp_path_factory.mktemp("walk"), [clip])


@pytest.fixture(scope="module")
def trained(train_bundle, walk_directory):
    losses = ["control", "scene", "footing"]
    bundle, _ = train_bundle([walk_directory], losses, steps=250, video_pairs=1, control_clips=12)
    return bundle.embedder


@pytest.fixture(scope="module")
def untrained(train_bundle, walk_directory):
    bundle, _ = train_bundle([walk_directory], [], steps=1, video_pairs=1, control_clips=1)
    return bundle.embedder


def test_control_loss_localizes_the_player_and_not_the_enemy(trained, untrained):
    rng = np.random.default_rng(2)
    players = sample_positions(rng, 100)
    enemies = sample_positions(rng, 100)
    frames = np.stack([render_frame(*pair) for pair in zip(players, enemies, strict=True)])

    def compute_accuracy(embedder):
        cells = embedder.embed_frames(frames).heatmap_log_probs.argmax(dim=1)
        errors = make_cell_centers()[cells].numpy() - players - (4, 2)
        return (np.linalg.norm(errors, axis=1) < 7).mean()

    assert compute_accuracy(trained) > 0.95
    assert compute_accuracy(untrained) < 0.7


def test_frame_embedding_depends_on_the_key_and_not_on_the_enemy(trained, untrained):
    player = (50, 30)
    variants = [((30, 10), False), ((70, 60), False), ((30, 10), True)]
    frames = np.stack([render_frame(player, enemy, has_key) for enemy, has_key in variants])
    original, enemy_moved, with_key = trained.embed_frames(frames).embedding
    assert original @ enemy_moved > 0.9
    assert original @ with_key < 0.3
    original, _, with_key = untrained.embed_frames(frames).embedding
    assert original @ with_key > 0.5


def test_controllability_is_learned(trained, untrained):
    clips = make_control_clips(np.random.default_rng(4), 30)
    frames = np.concatenate([clip.frames for clip in clips])
    labels = np.concatenate([clip.controllable for clip in clips])

    def compute_accuracy(embedder):
        return ((embedder.embed_frames(frames).controllable_logits > 0).numpy() == labels).mean()

    assert compute_accuracy(trained) > 0.85
    assert compute_accuracy(untrained) < 0.7


def test_context_distinguishes_the_direction_of_travel(trained):
    def make_round_trip(seed):
        rng = np.random.default_rng(seed)
        return np.concatenate(
            [make_diagonal_walk(rng).frames, make_diagonal_walk(rng).frames[::-1]]
        )

    def compute_match_rate(embed):
        first, second = (np.asarray(embed(make_round_trip(seed))) for seed in (5, 6))
        return (np.abs((first @ second.T).argmax(axis=1) - np.arange(len(first))) <= 2).mean()

    assert compute_match_rate(lambda frames: embed_video(trained, [frames], "toy")) > 0.95
    assert compute_match_rate(lambda frames: trained.compute_frame_embeddings([frames])) < 0.7


def test_outline_includes_sprites_above_the_player_and_not_beside_it():
    frames = np.stack([render_frame((70, 30), enemy) for enemy in ((30, 60), (50, 5), (50, 28))])
    distant, beside, above = compute_outline_features(frames, np.full(3, 32, np.float32))
    assert np.linalg.norm(distant - beside) < 0.01
    assert np.linalg.norm(distant - above) > 0.2


def test_context_embeddings_are_invariant_to_chunking_and_trimming(trained):
    frames = make_random_walk(np.random.default_rng(0), 200).frames
    expected = embed_video(trained, [frames], "toy")
    assert np.linalg.norm(expected, axis=1) == pytest.approx(1, abs=1e-5)
    chunked = embed_video(trained, np.array_split(frames, 7), "toy")
    np.testing.assert_allclose(chunked, expected, atol=1e-4)
    trimmed = embed_video(trained, [frames[30:]], "toy")
    np.testing.assert_allclose(trimmed[70:], expected[100:], atol=1e-4)


@pytest.fixture(scope="module")
def audio_directories(tmp_path_factory):
    """Two videos: one whose audio matches its frames, and one whose audio is unrelated."""
    rng = np.random.default_rng(3)
    root = tmp_path_factory.mktemp("videos")
    matched = write_clips(root / "matched", [make_random_walk(rng, 1500)])
    unrelated = write_clips(root / "unrelated", [shuffle_clip(make_random_walk(rng, 1500), rng)])
    return matched, unrelated


@pytest.fixture(scope="module")
def audio_bundle(train_bundle, audio_directories):
    losses = ["tdc", "cmc", "control"]
    return train_bundle(audio_directories, losses, steps=300, video_pairs=12, control_clips=6)[0]


@pytest.fixture(scope="module")
def matched_confusions(audio_bundle, audio_directories):
    return audio_bundle.compute_confusions(audio_directories[0])


def test_tdc_is_accurate_only_on_ordered_frames(audio_bundle, matched_confusions, tmp_path):
    rng = np.random.default_rng(0)
    write_clips(tmp_path, [shuffle_clip(make_random_walk(rng, 300), rng, shuffle_frames=True)])
    # Chance is 1/6. Even on shuffled frames TDC recognizes distance 0, which gives 1/3.
    assert compute_balanced_accuracy(matched_confusions.tdc) > 42
    assert compute_balanced_accuracy(audio_bundle.compute_confusions(tmp_path).tdc) < 36


def test_cmc_is_accurate_only_on_matching_audio(
    audio_bundle, audio_directories, matched_confusions
):
    matched = compute_cmc_metrics(matched_confusions)
    unrelated = compute_cmc_metrics(audio_bundle.compute_confusions(audio_directories[1]))
    assert matched["accuracy"] > 30
    assert max(matched["shuffled"], *unrelated.values()) < 20


def test_saved_bundle_loads_unchanged(
    audio_bundle, audio_directories, matched_confusions, tmp_path
):
    save_embedder(audio_bundle.embedder, audio_bundle.metadata, tmp_path, audio_bundle.heads)
    loaded = load_bundle(tmp_path)
    frames = make_diagonal_walk(np.random.default_rng(0)).frames
    expected_embeddings = audio_bundle.embedder.embed_frames(frames).embedding
    assert torch.equal(loaded.embedder.embed_frames(frames).embedding, expected_embeddings)
    actual_confusions = loaded.compute_confusions(audio_directories[0])
    assert np.array_equal(actual_confusions.cmc, matched_confusions.cmc)
    assert loaded.metadata == audio_bundle.metadata


def test_silent_video_is_excluded_from_cmc(train_bundle, tmp_path):
    write_clips(tmp_path, [Clip(make_diagonal_walk(np.random.default_rng(0)).frames)])
    bundle, curve = train_bundle(
        [tmp_path], ["tdc", "cmc"], steps=2, video_pairs=2, control_clips=2
    )
    assert curve[0]["tdc_loss"] > 0
    assert curve[0]["cmc_loss"] is None
    assert bundle.metadata.videos_with_sound == []
    assert all(parameter.isfinite().all() for parameter in bundle.embedder.parameters())
