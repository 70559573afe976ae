site_name: sightsmith
site_dir: build/site
use_directory_urls: false  # so that the site can be read from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
extra_css: [style.css]
hooks: [docs/site_pages.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  studies/*.md
validation:
  anchors: warn
nav:
  - index.md
  - glossary.md
  - Guides: [tutorial.md, inspection.md, research.md]
  - Data: [data.md, audit.md, review.md]
  - Training: [training.md, words.md, anomalies.md, numbers.md, framing.md, recipes.md, distillation.md, scale.md]
  - Using a model: [predicting.md, evaluation.md, trust.md, deployment.md, serving.md, python.md, platforms.md]
  - The papers: [networks.md, backbones.md, inception.md, coatnet.md, maxvit.md, studies.md]
  - Figures: [results.md, performance.md]
  - Reference: [reference/commands.md, reference/python.md, reference/outputs.md, reference/fields.md, architecture.md, changelog.md]
