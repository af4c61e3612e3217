"""The `embedder` section of params.yaml."""

from typing import Literal, Self

from pydantic import Field, NonNegativeFloat, PositiveFloat, PositiveInt, model_validator

from longplay.common.config import Config

NetworkName = Literal["longplay", "paper"]


class EmbedderConfig(Config):
    network: NetworkName = "longplay"
    """longplay, or paper: the network, reward and held-out followed video of Aytar et al."""
    steps: PositiveInt = 1600
    """Gradient steps."""
    video_pairs: PositiveInt = 16
    """Batch size of the TDC and CMC losses, in pairs of video frames."""
    control_clips: PositiveInt = 32
    """Batch size of the control, scene and controllability losses, in emulator clips."""
    learning_rate: PositiveFloat = 0.004
    """The peak of a one-cycle schedule; constant for the paper's network."""
    tdc_weight: NonNegativeFloat = 0.2
    """Weight of the TDC loss: temporal distance classification of two frames."""
    cmc_weight: NonNegativeFloat = 0.2
    """Weight of the CMC loss: cross-modal temporal distance classification, frame to audio."""
    control_weight: NonNegativeFloat = 1.0
    """Weight of the control loss, which localizes the player from control pairs."""
    scene_weight: NonNegativeFloat = 1.0
    """Weight of the scene loss: InfoNCE that identifies a scene regardless of sprites."""
    controllability_weight: NonNegativeFloat = Field(default=1.0, alias="footing_weight")
    """Weight of the controllability loss: whether actions affect the player."""
    memory_gb: PositiveFloat = 4.0
    """Memory limit for decoded frames, per process. Shards that need more are streamed."""

    @model_validator(mode="after")
    def _check_trainable(self) -> Self:
        if self.network == "paper" and not (self.tdc_weight or self.cmc_weight):
            raise ValueError("the paper's network needs a tdc_weight or a cmc_weight above 0")
        if self.network == "paper" and self.video_pairs < 2:
            raise ValueError(
                f"video_pairs is {self.video_pairs}, but the paper's network needs 2 or more "
                "for BatchNorm"
            )
        return self
