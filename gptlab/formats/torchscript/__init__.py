"""TorchScript's `.ptl`, for PyTorch's lite interpreter."""
