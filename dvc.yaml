# Code reaches a stage through .longplay/fingerprints/code: `check` digests exactly the modules
# that the stage imports, wherever Longplay is installed.
vars:
  - data/demos.yaml

stages:
  check:
    desc: Validate params and demos before any work, and fingerprint code and sources.
    cmd: longplay stage check
    # No file in the workspace changes when another installation becomes active.
    always_changed: true
    deps:
      - params.yaml
      - data
    outs:
      - .longplay/fingerprints: {cache: false, persist: true}
      # A link to the installation that was fingerprinted. Other stages refuse any other.
      - .longplay/package: {cache: false, persist: true}

  fetch:
    foreach: ${demos}
    do:
      desc: Download, copy or render one video.
      cmd: longplay stage fetch ${key}
      deps:
        # Without the code, so that no edit downloads again. A trajectory's fingerprint covers its renderer.
        - .longplay/fingerprints/sources/${key}
      outs:
        - work/videos/${key}

  align:
    foreach: ${demos}
    do:
      desc: Detect the game screen, and write synchronized frames and audio as shards.
      cmd: longplay stage align ${key}
      deps:
        - .longplay/fingerprints/code/align
        - .longplay/fingerprints/trims/${key}
        - work/videos/${key}
      params: [game]
      outs:
        - work/shards/${key}

  roles:
    desc: Write a shard manifest for each role, so that a stage depends only on the videos that it reads.
    cmd: longplay stage roles
    deps:
      - .longplay/fingerprints/code/roles
      - data/demos.yaml
      - work/shards
    params: [embedder.network]
    outs:
      - work/roles

  explore:
    desc: Unguided Go-Explore, then control pairs from the states in its archive.
    cmd: longplay stage explore
    deps:
      - .longplay/fingerprints/code/explore
    params: [game, seed, explore]
    outs:
      - work/explore
      - plots/explore.csv
      - results/explore
    metrics:
      - metrics/explore.json

  train-embedder:
    desc: Temporal distance classification (TDC) and its cross-modal form (CMC) on the videos, with control pairs from the emulator.
    cmd: longplay stage train-embedder
    deps:
      - .longplay/fingerprints/code/train-embedder
      - work/roles/training.json
      - work/explore/play
    params: [game, seed, embedder]
    outs:
      - models/embedder
      - plots/embedder.csv

  cycle:
    desc: Cycle-consistency of the embedder and of pixels.
    cmd: longplay stage cycle
    deps:
      - .longplay/fingerprints/code/cycle
      - work/roles/all.json
      - work/roles/followed.json
      - work/explore/runs
      - models/embedder
    outs:
      - results/cycle-by-video.json
      - results/cycle
    metrics:
      - metrics/cycle.json

  checkpoints:
    desc: The sequence of video checkpoints in the followed video.
    cmd: longplay stage checkpoints
    deps:
      - .longplay/fingerprints/code/checkpoints
      - work/roles/followed.json
      - models/embedder
    params: [checkpoints]
    outs:
      - work/checkpoints.safetensors
      - results/checkpoints.png

  follow:
    desc: Go-Explore guided by the followed video, which recovers its action sequence and may go beyond it.
    cmd: longplay stage follow
    deps:
      - .longplay/fingerprints/code/follow
      - work/roles/followed.json
      - work/roles/training.json
      - models/embedder
    params: [game, seed, follow]
    outs:
      - results/follow
    metrics:
      - metrics/follow.json

  robustify:
    desc: Train a robust policy with PPO from the recovered trajectory, or else from the unguided search's.
    cmd: longplay stage robustify
    deps:
      - .longplay/fingerprints/code/robustify
      - results/follow
      - metrics/follow.json
      - work/explore/runs
    params: [seed, robustify]
    outs:
      - models/robust
      - plots/robustify.csv
    metrics:
      - metrics/robustify.json

  score-robust:
    desc: Evaluate the robustified agent on full episodes, and render it beside the demonstration.
    cmd: longplay stage score-robust
    deps:
      - .longplay/fingerprints/code/score-robust
      - work/roles/followed.json
      - models/robust
    params: [seed, score]
    outs:
      - results/robust
    metrics:
      - metrics/score-robust.json

  imitate:
    desc: PPO with the ordered checkpoint reward.
    cmd: longplay stage imitate
    deps:
      - .longplay/fingerprints/code/imitate
      - work/checkpoints.safetensors
      - models/embedder
    params: [seed, imitate, ppo]
    outs:
      - models/imitation
      - plots/imitate.csv

  score:
    desc: Evaluate the imitation agent on full episodes, and render it beside the demonstration.
    cmd: longplay stage score
    deps:
      - .longplay/fingerprints/code/score
      - work/roles/followed.json
      - work/checkpoints.safetensors
      - models/imitation
    params: [seed, score, imitate.threshold, imitate.window]
    outs:
      - results/reached
      - results/agent.mp4
      - results/games.json
    metrics:
      - metrics/score.json

  curious:
    foreach: ${curious.methods}
    do:
      desc: Train one agent with an exploration method, without a video.
      cmd: longplay stage curious ${item}
      deps:
        - .longplay/fingerprints/code/curious
        - .longplay/fingerprints/methods/${item}
      # Not the lists, so that adding a method reruns no other.
      params:
        - game
        - seed
        - curious.steps
        - curious.rewards
        - curious.task_reward
        - curious.bonus_weight
        - curious.entropy
        - curious.fears_death
        - curious.network
        - curious.actors
        - curious.action_set
        - curious.ppo
        - curious.epsilon
        - curious.hold
      outs:
        - models/curious/${item}
        - plots/curious/${item}.csv
      metrics:
        - metrics/curious/${item}.json

  curious-video:
    foreach: ${curious.with_video}
    do:
      desc: Train one agent with an intrinsic reward and the checkpoint reward of the followed video.
      cmd: longplay stage curious-video ${item}
      deps:
        - .longplay/fingerprints/code/curious-video
        - .longplay/fingerprints/methods/${item}
        - work/checkpoints.safetensors
        - models/embedder
      params:
        - game
        - seed
        - curious.steps
        - curious.rewards
        - curious.task_reward
        - curious.bonus_weight
        - curious.entropy
        - curious.fears_death
        - curious.network
        - curious.actors
        - curious.action_set
        - curious.ppo
        - curious.video_reward
        - imitate.threshold
        - imitate.window
        - imitate.patience
        - imitate.retry
      outs:
        - models/curious-video/${item}
        - plots/curious-video/${item}.csv
      metrics:
        - metrics/curious-video/${item}.json

  report:
    desc: A self-contained HTML report with the results and a diagnosis.
    cmd: longplay stage report
    # Whole directories, since the lists of videos and methods vary, and may be empty.
    deps:
      - .longplay/fingerprints/code/report
      - params.yaml
      - data/demos.yaml
      - work/shards
      - models
      - metrics
      - plots
      - results
    outs:
      - report/index.html

plots:
  - Search score:
      x: frames
      y: {plots/explore.csv: score}
  - Embedder losses:
      x: step
      y: {plots/embedder.csv: [tdc_loss, cmc_loss, control_loss, scene_loss, footing_loss]}
  - Temporal distance accuracy:
      x: step
      y: {plots/embedder.csv: [tdc_accuracy, cmc_accuracy]}
  - Video reward:
      x: steps
      y: {plots/imitate.csv: video_reward}
  - Game score:
      x: steps
      y: {plots/imitate.csv: score}
  - Robustified score:
      x: steps
      y: {plots/robustify.csv: score}
  - PPO policy loss:
      x: steps
      y: {plots/imitate.csv: policy_loss, plots/robustify.csv: policy_loss}
  - PPO value loss:
      x: steps
      y: {plots/imitate.csv: value_loss, plots/robustify.csv: value_loss}
  - PPO entropy:
      x: steps
      y: {plots/imitate.csv: entropy, plots/robustify.csv: entropy}
  - PPO approximate KL:
      x: steps
      y: {plots/imitate.csv: approx_kl, plots/robustify.csv: approx_kl}
  - PPO clip fraction:
      x: steps
      y: {plots/imitate.csv: clip_fraction, plots/robustify.csv: clip_fraction}
  - PPO explained variance:
      x: steps
      y: {plots/imitate.csv: explained_variance, plots/robustify.csv: explained_variance}
  - Episode length:
      x: steps
      y: {plots/imitate.csv: episode_length, plots/robustify.csv: episode_length}
  - plots/curious:
      title: Coverage
      x: steps
      y: coverage
