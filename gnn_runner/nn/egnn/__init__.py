"""The edge-feature networks of Gong and Cheng (CVPR 2019). See `docs/egnn.md`."""
