from .card import Card as Card
from .loading import load_model as load_model
from .model import Model as Model, new_model as new_model, save_model as save_model
