"""Few-shot action recognition from cached DINOv2, CLIP and point-track features."""
