"""The `imitate` stage: PPO on the video's checkpoint reward."""

from functools import partial

from longplay.common.checkpointing import CheckpointManager
from longplay.common.files import write_csv
from longplay.imitation.checkpoints import load_checkpoints
from longplay.imitation.imitate import make_imitation_task, save_imitation_agent
from longplay.imitation.settings import ImitateSettings
from longplay.pipeline.config import load_config_section, load_global_config
from longplay.pipeline.workspace import paths
from longplay.rl.config import PPOConfig
from longplay.rl.ppo import train_ppo


def run_stage(checkpoint_manager: CheckpointManager) -> None:
    settings = load_config_section("imitate", ImitateSettings)
    checkpoints = load_checkpoints(paths.VIDEO_CHECKPOINTS_FILE)
    write_curve = partial(write_csv, paths.PLOTS_DIR / "imitate.csv")
    training = train_ppo(
        make_task=partial(make_imitation_task, paths.EMBEDDER_DIR, checkpoints, settings),
        reward_weights={"video_reward": settings.video_reward, "game_reward": settings.game_reward},
        total_steps=settings.steps,
        config=load_config_section("ppo", PPOConfig),
        seed=load_global_config().seed,
        checkpoint_manager=checkpoint_manager,
        log_curve=write_curve,
    )
    save_imitation_agent(
        training.policy, paths.EMBEDDER_DIR, checkpoints, settings, paths.IMITATION_AGENT_DIR
    )
    # A run that resumed after its last update has logged nothing.
    write_curve(training.curve)
