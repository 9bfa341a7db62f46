"""Label the shipped drawings with a published model, and save the README's picture."""

import sys
from pathlib import Path

from matplotlib.figure import Figure
from PIL import Image

from few_shot.predict import Classifier

DRAWINGS = Path(__file__).parent / "drawings"

classifier = Classifier("omniglot-best").fit(DRAWINGS / "support")
queries = sorted((DRAWINGS / "queries").iterdir())
answers = zip(classifier.predict(queries), classifier.predict_proba(queries).max(1), strict=True)

figure = Figure(figsize=(7.5, 2.9), layout="constrained")
top, bottom = figure.subplots(2, len(queries), subplot_kw={"xticks": [], "yticks": []})
for axes, label in zip(top, classifier.classes_, strict=True):
    axes.imshow(Image.open(DRAWINGS / "support" / label / "1.png"), cmap="gray")
    axes.set_title(label)
for axes, query, (label, probability) in zip(bottom, queries, answers, strict=True):
    axes.imshow(Image.open(query), cmap="gray")
    axes.set_xlabel(f"{label}, {probability:.1%}", color="darkgreen")
top[0].set_ylabel("one example")
bottom[0].set_ylabel("new drawing")
figure.savefig(sys.argv[1] if len(sys.argv) > 1 else "predictions.png", dpi=90)
