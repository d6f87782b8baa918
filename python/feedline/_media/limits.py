"""What decode.Audio and decode.Video may be asked for."""

RATES = range(1000, 768_001)
MOST_SAMPLES = 2**28
FRAMES = range(1, 4097)
FPS = 0.001, 1000.0
