"""PPO, policies and evaluation, and the interfaces that training methods implement."""
