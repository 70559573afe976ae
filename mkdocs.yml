site_name: sightsmith
site_dir: build/site
use_directory_urls: false  # so that the site can be read from disk
theme:
  name: readthedocs
  highlightjs: false  # it would be fetched from another site
extra_css: [style.css]
hooks: [docs/reference.py]
exclude_docs: |
  *.py
  __pycache__/
not_in_nav: |
  studies/*.md
validation:
  anchors: warn
nav:
  - index.md
  - tutorial.md
  - platforms.md
  - Data: [data.md, framing.md, audit.md, review.md]
  - Training: [training.md, words.md, recipes.md, distillation.md, scale.md]
  - Using a model: [evaluation.md, trust.md, inspection.md, deployment.md, python.md]
  - The papers: [networks.md, backbones.md, inception.md, coatnet.md, maxvit.md, studies.md]
  - Figures: [results.md, performance.md]
  - Reference: [commands.md, api.md, fields.md, architecture.md, changelog.md]
