"""What a model learns from: batches, image folders and their annotations, MNIST, and augmentation."""
