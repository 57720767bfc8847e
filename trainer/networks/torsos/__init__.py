"""What turns an image into features. Each file has `layers(design, shape) -> list[Layer]`."""
