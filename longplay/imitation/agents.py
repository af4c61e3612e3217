"""Loads a stored agent of any method, with its observation builder."""

from pathlib import Path

from ale_py import roms

from longplay.common.errors import LongplayError
from longplay.common.files import add_path_to_errors, read_record
from longplay.embedder.serialization import load_embedder
from longplay.envs.emulator import get_shared_emulator
from longplay.envs.frames import DOWNSCALED_HEIGHT, DOWNSCALED_WIDTH
from longplay.imitation.checkpoints import load_checkpoints
from longplay.imitation.imitate import CHECKPOINTS_FILE, SETTINGS_FILE, make_video_components
from longplay.imitation.observations.embedding import EmbeddingObservationBuilder
from longplay.imitation.observations.embedding_and_pixels import EmbeddingAndPixelBuilder
from longplay.imitation.observations.route import RouteObservationBuilder
from longplay.imitation.route.trajectory_route import load_route
from longplay.imitation.settings import ImitateSettings
from longplay.imitation.trackers.route import RouteTracker
from longplay.rl.evaluation import TrainedAgent
from longplay.rl.interfaces import ObservationBuilder, ProgressTracker
from longplay.rl.observations import FlatObservationBuilder, PixelObservationBuilder
from longplay.rl.serialization import ROUTE_FILE, AgentMetadata, load_agent_metadata, load_policy


def load_agent(directory: Path) -> TrainedAgent:
    """Load an agent of any method. It must be for a game of ale-py."""
    metadata = load_agent_metadata(directory)
    if metadata.env not in roms.get_all_rom_ids():
        raise LongplayError(
            f"the agent in {directory} is for {metadata.env}, and play scores only ale-py games"
        )
    with add_path_to_errors(directory):
        emulator = get_shared_emulator(metadata.env, metadata.emulator_config)
    num_actions = len(emulator.action_set)
    builder, tracker = _load_observation_builder(directory, metadata, num_actions)
    return TrainedAgent(
        game=emulator.game,
        observation_builder=builder,
        policy=load_policy(directory, metadata, builder, num_actions),
        tracker=tracker,
        max_frames_between_rewards=metadata.max_frames_between_rewards,
        action_repeat=metadata.action_repeat,
        emulator_config=metadata.emulator_config,
    )


def _load_observation_builder(
    directory: Path, metadata: AgentMetadata, num_actions: int
) -> tuple[ObservationBuilder, ProgressTracker | None]:
    """Return the builder, and the tracker whose state it reads, if any."""
    match metadata.observation:
        case "pixels":
            return PixelObservationBuilder(), None
        case "flat":
            return FlatObservationBuilder(DOWNSCALED_HEIGHT * DOWNSCALED_WIDTH, stack_size=2), None
        case "route":
            route = load_route(directory / ROUTE_FILE, num_actions)
            tracker = RouteTracker(route, repeats_last_lap=True)
            return RouteObservationBuilder(route, num_actions), tracker
    embedder, embedder_metadata = load_embedder(directory)
    if embedder_metadata.game != metadata.env:
        raise LongplayError(
            f"the embedder in {directory} is for {embedder_metadata.game}, not {metadata.env}"
        )
    if metadata.observation == "embedding+pixels":
        if embedder.name != "longplay":
            raise LongplayError(
                f"the embedder in {directory} has the {embedder.name} network, expected longplay"
            )
        return EmbeddingAndPixelBuilder(embedder, num_actions), None
    if embedder.name == "longplay":
        return EmbeddingObservationBuilder(embedder, num_actions), None
    settings = read_record(directory / SETTINGS_FILE, ImitateSettings)
    checkpoints = load_checkpoints(directory / CHECKPOINTS_FILE, embedder.name)
    components = make_video_components(embedder, metadata.env, checkpoints, settings, num_actions)
    return components.observation_builder, components.tracker
