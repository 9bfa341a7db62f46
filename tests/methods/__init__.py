from few_shot.core.registry import METHODS

TRAINED = [name for name, method in METHODS.items() if method.build.trainable]
