"""Support for convolutions with PyG's interface, whose computation is unknown to this package."""
