from .encoder import Embeddings as Embeddings, Encoder as Encoder
