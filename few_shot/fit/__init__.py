"""`few-shot fit`. In Python it is `Classifier.fit` and `Classifier.save`."""
