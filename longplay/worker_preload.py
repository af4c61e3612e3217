"""Imported only by the fork server, so that each RL worker starts with its modules loaded."""

import atexit
import gc
import os
from importlib import import_module

# The imported objects all stay alive, so collecting them is wasted time.
gc.disable()
import_module("longplay.imitation.agents")
gc.freeze()
gc.enable()
# The server holds its parent's stdout open, so a slow finalization would delay a pipe's reader.
atexit.register(os._exit, 0)
