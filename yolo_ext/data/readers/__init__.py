"""One reader for each label format. Each turns a file into `Annotation`s and knows nothing of the images."""
