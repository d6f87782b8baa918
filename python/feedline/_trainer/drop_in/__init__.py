"""What runs in place of torch's, torchdata's and Keras's workers."""
