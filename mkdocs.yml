site_name: rplpo_fast
site_dir: build/site
strict: true
theme:
  name: readthedocs
hooks: [scripts/site_hooks.py]
markdown_extensions: [admonition, tables, pymdownx.superfences, toc: {permalink: true}]
validation:
  omitted_files: warn
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_options: {warn_unknown_params: false, warn_missing_types: false}
            filters: ["!^_", "!^extra_repr$", "!_extra_state$"]
            members_order: source
            merge_init_into_class: true
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - Getting started:
      - Overview: index.md
      - loss.md
      - porting.md
      - tutorial.md
      - examples.md
  - Guides:
      - equations.md
      - boundaries.md
      - time.md
      - spectral.md
      - shocks.md
      - check.md
      - files.md
      - data.md
      - tracking.md
      - training.md
      - assimilation.md
      - pino.md
      - gpu.md
  - Reference:
      - reference/losses.md
      - reference/vocabulary.md
      - reference/equations.md
      - reference/data.md
      - reference/methods.md
  - Figures:
      - performance.md
      - results.md
      - models.md
      - profiling.md
  - Contributing:
      - architecture.md
      - testing.md
      - Changelog: changelog.md
