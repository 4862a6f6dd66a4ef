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
  - Train a model:
      - Photos, masks and boxes: vision.md
      - Patches of scans and sound: patches.md
      - Tables: tabular.md
      - Forecasting: forecasting.md
      - Text and signals: sequences.md
      - Predictions: predictions.md
  - Get data in:
      - Tables: tables.md
      - Images: images.md
      - Scans, sound and COCO: scans-sound-coco.md
      - Other sources: sources.md
      - Long conversions: long-conversions.md
      - Files and buckets in place: existing-files.md
      - netCDF and AnnData: scientific.md
  - Split and validate:
      - Splits and folds: cross-validation.md
      - Leaks: leaks.md
  - Load batches:
      - PyTorch and JAX: torch.md
      - Change rows: augment.md
      - Shuffle and sample: shuffling.md
  - Look after a store:
      - Append, correct and erase: changing.md
      - Look and export: export.md
      - Troubleshooting: troubleshooting.md
  - Reference:
      - API: api.md
      - Commands: commands.md
      - Guarantees: guarantees.md
      - Performance: performance.md
      - Format: format.md
      - Architecture: architecture.md
      - Changelog: changelog.md
