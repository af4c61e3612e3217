"""Published scores, for comparison. docs/results.md lists the same ones."""

from dataclasses import dataclass

from longplay.envs.games import BENCHMARK_GAMES


@dataclass(frozen=True)
class PublishedScore:
    source: str
    score: int
    protocol: str
    budget: str
    is_single_episode: bool


_SINGLE_EPISODE_SOURCE = "Salimans and Chen 2018, from a human demonstration"
# The source, the evaluation protocol, the budget, and the scores in the order of BENCHMARK_GAMES.
_POLICY_SCORES = [
    ("Average human, as in Aytar et al. 2018", "", "", (4_743, 6_464, 69_571)),
    ("Aytar et al. 2018, imitation alone", "noops", "100 actors", (37_233, 54_912, 98_213)),
    ("Aytar et al. 2018, with the game's reward", "noops", "100 actors", (58_175, 76_813, 98_763)),
    (_SINGLE_EPISODE_SOURCE, "noops", "128 GPUs", (74_500,)),
]

# By game: the source, the result and the budget.
SEARCH_RESULTS = {
    "montezuma_revenge": [
        ("A reproduction of GowU", "10,200", "8M frames"),
        ("Ecoffet et al., with domain knowledge", "Level 1 finished", "57.6M frames"),
    ]
}


def get_published_scores(game: str) -> list[PublishedScore]:
    return [
        PublishedScore(
            source, score, protocol, budget, is_single_episode=source == _SINGLE_EPISODE_SOURCE
        )
        for source, protocol, budget, scores in _POLICY_SCORES
        for scored_game, score in zip(BENCHMARK_GAMES, scores, strict=False)
        if scored_game == game
    ]
