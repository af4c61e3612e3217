# The quick profile.
game: montezuma_revenge  # Any ROM id of ale-py.
seed: 0                  # The random seed. Results are reproducible on one type of processor.
pool: local              # local or ray: the workers that prepare videos and run Go-Explore. Results are the same.

explore:
  frames: 800000           # Go-Explore's budget, in emulated frames. A larger budget resumes the previous search.
  cells: pixels            # Cell representation: pixels, dynamic, domain, ram, ram:ADDRESSES or data/FILE.py:FUNCTION.
  selection: frontier      # Cell selection: frontier, or paper for the weights of Ecoffet et al.
  return_by: restore       # restore a cell's emulator state, or replay its actions, which counts against the budget.
  batch: 16                # Rollouts per round; at least one per core. Results depend on it, not on the core count.
  shorten: 0               # Additional frames to spend on shortening the best trajectories.
  action_set: reduced      # full: all 18 actions. reduced: 8 in Montezuma's Revenge and Pitfall!, else ALE's minimal.
  runs: 2                  # Distinct best trajectories to save. `cycle` uses two as references for a single video.
  clips: 1500              # Clips of control pairs for the embedder. Each emulates about 500 more frames.

embedder:
  network: longplay        # longplay, or paper: the network, reward and held-out followed video of Aytar et al.
  steps: 1600              # Gradient steps.
  video_pairs: 16          # Batch size of the TDC and CMC losses, in pairs of video frames.
  control_clips: 32        # Batch size of the control, scene and controllability losses, in emulator clips.
  learning_rate: 0.004     # The peak of a one-cycle schedule; constant for the paper's network.
  tdc_weight: 0.2          # Weight of the TDC loss: temporal distance classification of two frames.
  cmc_weight: 0.2          # Weight of the CMC loss: cross-modal temporal distance classification, frame to audio.
  control_weight: 1.0      # Weight of the control loss, which localizes the player from control pairs.
  scene_weight: 1.0        # Weight of the scene loss: InfoNCE that identifies a scene regardless of sprites.
  footing_weight: 1.0      # Weight of the controllability loss: whether actions affect the player.
  memory_gb: 4.0           # Memory limit for decoded frames, per process. Shards that need more are streamed.

checkpoints:
  spacing: 0.9             # A new checkpoint is set where the cosine similarity to the last one falls below this.

follow:
  frames: 1500000          # The budget in emulated frames. The search stops sooner if it reaches the video's end.
  batch: 16                # Rollouts per iteration; at least one per core. Results depend on it, not on the cores.
  shorten: 0               # Additional frames to spend on shortening the trajectory.
  beyond: false            # Whether to spend the remaining frames on a higher score, using the training videos too.
  action_set: reduced      # full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set.

robustify:
  steps: 400000            # The training budget, in steps of four frames. The route method stops when it converges.
  steps_per_waypoint: null # For route: lowers the budget of a short route to this many steps per waypoint.
  method: auto             # route: failure-weighted starts. backward: Salimans and Chen 2018. auto: by the game.
  actors: 2                # Rollout worker processes. Results depend on this number, not on the machine's cores.
  clone: true              # For route: whether to pretrain by behavior cloning.
  cloning_epochs: 8        # For route: the epochs of behavior cloning.
  inverse_temperature: 2.0 # For route: multiplies the final policy's logits.
  window: 16               # For backward: the width in steps of the start window, which moves back by a quarter of it.
  success: 0.2             # For backward: the fraction of episodes that must match the score before the window moves.
  action_set: reduced      # full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set.
  route_ppo:               # The PPO hyperparameters of the route method.
    games: 64                # Environments per actor.
    horizon: 16              # Rollout steps per environment between updates.
    epochs: 3                # Optimization epochs per update.
    minibatch: 256           # Minibatch size, in steps.
    learning_rate: 0.0006    # Adam's learning rate.
    fade: 0.8                # The final fraction of training over which the learning rate decays linearly to zero.
    discount: 0.985          # The discount factor per step (gamma).
    gae_lambda: 0.85         # The lambda of generalized advantage estimation (GAE).
    clip: 0.2                # The clip range of the probability ratio.
    barrier: 0.002           # The coefficient of KL(uniform || policy). It decays with the learning rate.
    value_weight: 0.5        # The coefficient of the value loss.
    max_gradient: 1.0        # The maximum gradient norm.
    width: 256               # The hidden size of the policy's dense layers.
    overlap: true            # Whether to collect each rollout during the previous update, so that it lags by one.
    worker_device: cpu       # Where rollout workers run the policy and the embedder. The learner uses any GPU.
    entropy: 0.0             # The coefficient of the entropy bonus.
  backward_ppo:            # The PPO hyperparameters of the backward algorithm.
    games: 16                # Environments per actor.
    horizon: 32              # Rollout steps per environment between updates.
    epochs: 2                # Optimization epochs per update.
    minibatch: 256           # Minibatch size, in steps.
    learning_rate: 0.00025   # Adam's learning rate.
    fade: 0.25               # The final fraction of training over which the learning rate decays linearly to zero.
    discount: 0.99           # The discount factor per step (gamma).
    gae_lambda: 0.95         # The lambda of generalized advantage estimation (GAE).
    clip: 0.1                # The clip range of the probability ratio.
    barrier: 0.0             # The coefficient of KL(uniform || policy). It decays with the learning rate.
    value_weight: 0.5        # The coefficient of the value loss.
    max_gradient: 0.5        # The maximum gradient norm.
    width: 512               # The hidden size of the policy's dense layers.
    overlap: false           # Whether to collect each rollout during the previous update, so that it lags by one.
    worker_device: cpu       # Where rollout workers run the policy and the embedder. The learner uses any GPU.
    entropy: 0.01            # The coefficient of the entropy bonus.

imitate:
  steps: 600000            # The training budget, in steps of four frames.
  video_reward: 1.0        # The weight of the checkpoint reward.
  game_reward: 0.0         # The weight of the game's clipped reward.
  threshold: 0.7           # The cosine similarity at which a checkpoint counts as reached.
  window: 16               # The most checkpoints by which one step may advance or regress.
  patience: 40             # Progress timeout: steps without a new checkpoint that end an episode. null: whole games.
  retry: 0.96              # Rewind probability: that a failed episode restarts a few checkpoints before its end.
  action_set: reduced      # full: all 18 actions. reduced: the game's useful actions, or ALE's minimal set.

ppo:
  games: 32                # Environments per actor.
  horizon: 16              # Rollout steps per environment between updates.
  epochs: 4                # Optimization epochs per update.
  minibatch: 256           # Minibatch size, in steps.
  learning_rate: 0.001     # Adam's learning rate.
  fade: 0.25               # The final fraction of training over which the learning rate decays linearly to zero.
  discount: 0.97           # The discount factor per step (gamma).
  gae_lambda: 0.9          # The lambda of generalized advantage estimation (GAE).
  clip: 0.2                # The clip range of the probability ratio.
  barrier: 0.015           # The coefficient of KL(uniform || policy). It decays with the learning rate.
  value_weight: 0.5        # The coefficient of the value loss.
  max_gradient: 1.0        # The maximum gradient norm.
  width: 256               # The hidden size of the policy's dense layers.
  overlap: false           # Whether to collect each rollout during the previous update, so that it lags by one.
  worker_device: cpu       # Where rollout workers run the policy and the embedder. The learner uses any GPU.
  entropy: 0.0             # The coefficient of the entropy bonus.
  actors: 2                # Rollout worker processes. Results depend on this number, not on the machine's cores.

score:
  protocol: sticky         # noops: 1 to 30 no-ops first. sticky: sticky actions, with probability 0.25 per frame.
  games: 100               # Evaluation episodes, each from the game's start.
  stall_frames: 3600       # Timeout in frames without a reward, only in games whose score cannot decrease.
  max_frames: 108000       # The limit on an episode's length. 108,000 frames, or 30 minutes, is the usual one.

curious:
  steps: 200000            # The training budget, in environment steps.
  rewards: task+curiosity  # task (extrinsic), curiosity (intrinsic), task+curiosity or terminal+curiosity.
  task_reward: 2.0         # The weight of the extrinsic reward in PPO. Burda et al. 2018 use 2.
  bonus_weight: 1.0        # The weight of the intrinsic reward. It multiplies every bonus.
  video_reward: 1.0        # The weight of the checkpoint reward, for an agent that has a video.
  entropy: 0.01            # The coefficient of PPO's entropy bonus.
  epsilon: 0.1             # The probability of a random action in dqn and epsilon-greedy.
  fears_death: true        # Terminal on life loss, for every return. If false, game over ends only episodic returns.
  hold: 3                  # The action repeat in an Atari game, in steps. With a video it is always 1.
  network: dense           # dense: an MLP on two downscaled frames. nature: the slower CNN of Mnih et al. 2015.
  actors: 2                # Rollout worker processes in an Atari game. Results depend on this, not on the cores.
  action_set: reduced      # full: all 18 actions. reduced: the game's reduced set, or else ALE's minimal set.
  ppo:                     # The PPO hyperparameters for the bonuses and for none.
    games: 32                # Environments in total, divided among the actors.
    horizon: 32              # Rollout steps per environment between updates.
    epochs: 4                # Optimization epochs per update.
    minibatch: 256           # Minibatch size, in steps.
    learning_rate: 0.001     # Adam's learning rate.
    fade: 0.0                # The final fraction of training over which the learning rate decays linearly to zero.
    discount: 0.97           # The discount factor per step (gamma).
    gae_lambda: 0.95         # The lambda of generalized advantage estimation (GAE).
    clip: 0.2                # The clip range of the probability ratio.
    barrier: 0.01            # The coefficient of KL(uniform || policy). It decays with the learning rate.
    value_weight: 0.5        # The coefficient of the value loss.
    max_gradient: 1.0        # The maximum gradient norm.
    width: 128               # The hidden size of the policy's dense layers.
    overlap: false           # Whether to collect each rollout during the previous update, so that it lags by one.
    worker_device: cpu       # Where rollout workers run the policy and the embedder. The learner uses any GPU.
    nature_learning_rate: 0.00025 # Replaces learning_rate for the nature network.
    nature_width: 512        # Replaces width for the nature network.
  methods: ["rnd"]         # One stage for each: a method, a combination such as rnd+simhash=0.5, or data/FILE.py.
  with_video: []           # Like methods, for agents that observe embeddings and also get the checkpoint reward.
