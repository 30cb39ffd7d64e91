"""What images, video and audio share of FFmpeg."""
