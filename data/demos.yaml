# The videos to learn from. Edit this file, or use longplay add and longplay remove.
# role: follow (imitated; exactly one), train, or test (never trained on).
# These four are simulated: trajectories from longplay explore. `look` is the capture style seed.
demos:
  sample-a:
    source: data/runs/sample-a.json
    role: follow
    look: 4
  sample-b:
    source: data/runs/sample-b.json
    role: train
    look: 1
  sample-c:
    source: data/runs/sample-c.json
    role: train
    look: 2
  sample-d:
    source: data/runs/sample-d.json
    role: test
    look: 3
