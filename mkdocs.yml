site_name: xpdeval
site_description: Tells whether a discovered PDE deserves to be believed.
use_directory_urls: false  # so that the site opens from a folder, with no server
exclude_docs: |
  *.py
  __pycache__/

theme:
  name: material
  font: false
  features: [navigation.sections, navigation.footer, content.code.copy]

nav:
  - Start: index.md
  - Guides:
      - guides/data.md
      - guides/equations.md
      - guides/judging.md
      - guides/diagnosis.md
      - guides/measurements.md
      - guides/fitting.md
      - guides/physics.md
      - guides/generalisation.md
      - guides/images.md
      - guides/flows.md
      - guides/methods.md
      - guides/search.md
      - guides/reports.md
      - guides/simulate.md
      - guides/large-data.md
      - guides/command-line.md
  - Reference:
      - reference/metrics.md
      - reference/api.md
      - reference/command-line.md
      - reference/results.md
      - reference/verdict.md
      - reference/grammar.md
      - reference/formats.md
      - reference/problems.md
      - reference/noise.md
      - reference/fitting.md
      - reference/properties.md
      - reference/numerics.md
      - reference/learned.md
      - reference/paper.md
  - Project:
      - performance.md
      - architecture.md

validation:
  omitted_files: warn
  unrecognized_links: warn
  anchors: warn

hooks: [docs/hooks.py]

plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list
            docstring_options: {warnings: false}
            filters: ["!^_"]
            heading_level: 3
            merge_init_into_class: true
            separate_signature: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false

markdown_extensions:
  - toc: {permalink: true}
  - pymdownx.arithmatex: {generic: true}
  - pymdownx.highlight
  - pymdownx.superfences

extra_css:
  - https://cdn.jsdelivr.net/npm/katex@0.16.22/dist/katex.min.css
  - assets/site.css
extra_javascript:
  - https://cdn.jsdelivr.net/npm/katex@0.16.22/dist/katex.min.js
  - assets/math.js
