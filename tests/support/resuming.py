"""Checks that a loop resumes from its training checkpoint to the uninterrupted result."""

from longplay.common.checkpointing import CheckpointManager, SaveIntervalTimer


def get_weights(network):
    return [tensor.tolist() for tensor in network.state_dict().values()]


def check_resumes(tmp_path, monkeypatch, work, saved_at):
    """Run `work(checkpoint_manager)` whole, saving at iteration `saved_at`, then from that save."""
    directory = tmp_path / "training-checkpoints"
    iteration_count = 0
    saved_files = {}

    def is_due(_):
        nonlocal iteration_count
        iteration_count += 1
        if iteration_count == saved_at + 1 and not saved_files:
            files = filter(lambda path: path.is_file(), directory.rglob("*"))
            saved_files.update({path: path.read_bytes() for path in files})
        return iteration_count == saved_at and not saved_files

    monkeypatch.setattr(SaveIntervalTimer, "is_due", is_due)
    expected = work(CheckpointManager(directory))
    uninterrupted_iteration_count = iteration_count
    assert saved_files

    iteration_count = 0
    for path in directory.rglob("*"):
        if path.is_file():
            path.unlink()
    for path, data in saved_files.items():
        path.write_bytes(data)
    assert work(CheckpointManager(directory)) == expected
    assert iteration_count < uninterrupted_iteration_count
