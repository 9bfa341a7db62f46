from .example import Example as Example
from .gallery import Gallery as Gallery
