"""Audio and video, decoded by FFmpeg. Only what decodes imports PyAV, which is an extra."""
