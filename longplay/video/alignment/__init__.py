"""Finding the game screen, the gameplay range and the audio offset in a video."""
