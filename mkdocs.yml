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
  - mkdocstrings:
      handlers:
        python:
          paths: [src]
          options:
            docstring_options: { warn_missing_types: false }
            filters: ["!^_", "^__(arrow_c_stream|call|getitem|len)__$"]
            heading_level: 3
            members_order: source
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_root_full_path: false
            show_source: false

nav:
  - tutorial.md
