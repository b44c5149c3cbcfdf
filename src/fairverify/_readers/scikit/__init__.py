"""scikit-learn's transformers, classifiers and wrappers."""
