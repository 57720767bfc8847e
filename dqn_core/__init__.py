"""What any program needs: errors, files, records, resources, progress and TensorFlow's set-up."""
