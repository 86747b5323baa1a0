"""The device, the precision, and the kernels that several packages share."""
