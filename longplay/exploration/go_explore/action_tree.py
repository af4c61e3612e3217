"""A prefix tree of action sequences. Each begins at the initial state, with one action per step."""

from collections.abc import Iterable
from dataclasses import dataclass
from operator import ne


@dataclass(frozen=True, eq=False, slots=True, repr=False)
class ActionTreeNode:
    """An action sequence that stores only the actions that it adds to its parent's."""

    parent: "ActionTreeNode | None"
    last_actions: bytes
    step_count: int
    """The length of the whole sequence."""
    change_count: int = 0
    """The number of actions in the whole sequence that differ from their predecessor."""

    def extend(self, actions: bytes) -> "ActionTreeNode":
        """Return a new child that appends `actions`."""
        joined = self.last_actions[-1:] + actions
        change_count = self.change_count + sum(map(ne, joined, joined[1:]))
        return ActionTreeNode(self, actions, self.step_count + len(actions), change_count)

    def get_actions(self, last_count: int | None = None) -> bytes:
        """Return the whole sequence, or its last `last_count` actions."""
        first_step = 0 if last_count is None else self.step_count - last_count
        segments = []
        node: ActionTreeNode | None = self
        while node and node.step_count > first_step:
            segments.append(node.last_actions)
            node = node.parent
        return b"".join(reversed(segments))[first_step - self.step_count :]


ROOT_NODE = ActionTreeNode(None, b"", 0)


def index_ancestors(nodes: Iterable[ActionTreeNode]) -> dict[ActionTreeNode, int]:
    """Number `nodes` and all their ancestors in topological order: each after its parent."""
    index_by_node = {ROOT_NODE: 0}
    for node in nodes:
        new_nodes = []
        while node not in index_by_node and node.parent:
            new_nodes.append(node)
            node = node.parent
        for new_node in reversed(new_nodes):
            index_by_node[new_node] = len(index_by_node)
    return index_by_node
