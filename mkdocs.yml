site_name: lumen-store
site_dir: build/site
use_directory_urls: false
strict: true
validation:
  omitted_files: warn
  anchors: warn
  absolute_links: warn
  unrecognized_links: warn

theme:
  name: material
  font: false # The site needs no network.
  features: [content.code.copy, navigation.sections, search.highlight]
  palette:
    - { media: "(prefers-color-scheme: light)", scheme: default, primary: deep orange }
    - { media: "(prefers-color-scheme: dark)", scheme: slate, primary: deep orange }

markdown_extensions: [pymdownx.highlight, pymdownx.superfences, tables, toc]

plugins:
  - search

nav:
  - Start:
      - Overview: index.md
      - Tutorial: tutorial.md
      - From torch or Hugging Face: switching.md
  - Train a model:
      - Photo classifier: photo-classifier.md
      - Segmentation: segmentation.md
      - Tabular classification: tabular.md
      - Regression: regression.md
      - Forecasting: forecasting.md
      - Audio and signals: signals.md
      - Language models: language-models.md
      - Inference: inference.md
      - Embeddings and predictions: predictions.md
  - Get data in:
      - Tables: convert-tables.md
      - Images: images.md
      - Images in tables: image-tables.md
      - Scans, sound and COCO: scans-sound-coco.md
      - patches.md
      - Your own source: own-source.md
      - Long conversions: long-conversions.md
      - HDF5 and Zarr in place: existing-files.md
      - Many files: many-files.md
      - Cubes and volumes: cubes.md
      - Sparse data: sparse.md
      - Object storage: object-storage.md
      - Offline: offline.md
  - Split and validate:
      - Cross-validation: cross-validation.md
      - Study designs: study-designs.md
      - Leaks: leaks.md
      - All folds at once: all-folds.md
  - Load batches:
      - PyTorch: torch.md
      - Augment: augment.md
      - Sampling: sampling.md
      - Larger than RAM: large-data.md
      - Resume and ranks: resume.md
      - Frameworks: frameworks.md
  - Look after a store:
      - Look at data: notebook.md
      - A growing clinical table: changing.md
      - Export: export.md
      - Troubleshooting: troubleshooting.md
  - Explanations:
      - Concepts: concepts.md
      - Shuffling: shuffling.md
      - Guarantees: guarantees.md
      - Performance: performance.md
      - Architecture: architecture.md
  - Reference:
      - API: api.md
      - Commands: commands.md
      - Sources: sources.md
      - Table options and types: tables.md
      - Format: format.md
      - Changelog: changelog.md
