"""Go-Explore, phase 1 (Ecoffet et al. 2019): archive cells, return to them, then explore."""
