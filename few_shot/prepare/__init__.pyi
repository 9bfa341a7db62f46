from .omniglot import prepare_omniglot as prepare_omniglot
