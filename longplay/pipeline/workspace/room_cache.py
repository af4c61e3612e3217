"""Caches a game's room templates, so that the search for them runs once on each machine."""

import logging

import numpy as np

from longplay.common.user_cache import load_or_compute_cached, lock_cache_entry
from longplay.envs.emulator import compute_rom_sha256
from longplay.exploration.room_templates import explore_room_templates
from longplay.pipeline.runtime.fingerprint import compute_code_fingerprint
from longplay.video.alignment.rooms import RoomTemplates

logger = logging.getLogger(__name__)


def load_room_templates(game: str) -> RoomTemplates:
    def compute_screens() -> np.ndarray:
        logger.warning("Exploring %s, once, for more room templates.", game)
        return explore_room_templates(game).screens

    code_fingerprint = compute_code_fingerprint(explore_room_templates.__module__)
    cache_key = f"rooms-{game}-{compute_rom_sha256(game)[:8]}-{code_fingerprint[:8]}"
    with lock_cache_entry(cache_key):
        return RoomTemplates(load_or_compute_cached(cache_key, compute_screens))
