"""Intrinsic rewards (exploration bonuses), and the PPO task that trains on them."""
