"""Graph convolutions with fused sparse primitives. Each is a `Layer`."""
