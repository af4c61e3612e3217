"""Gymnasium wrappers that add a bonus or the checkpoint reward, for any RL library."""

from longplay.wrappers.bonus import BonusWrapper, VectorBonusWrapper
from longplay.wrappers.video_reward import VectorVideoRewardWrapper, VideoRewardWrapper

__all__ = ["BonusWrapper", "VectorBonusWrapper", "VectorVideoRewardWrapper", "VideoRewardWrapper"]
