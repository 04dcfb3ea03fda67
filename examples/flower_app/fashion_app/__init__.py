"""A Flower app: a small PyTorch network on Fashion-MNIST."""
