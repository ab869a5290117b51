site_name: pymc-unbiased
strict: true
theme:
  name: readthedocs
markdown_extensions: [fenced_code, tables]
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            docstring_style: numpy
            heading_level: 3
            merge_init_into_class: true
            show_bases: false
            show_root_full_path: false
            show_root_heading: true
            show_source: false
nav:
  - index.md
  - estimate.md
  - evidence.md
  - compatibility.md
  - bambi.md
  - guarantees.md
  - solvers.md
  - costly.md
  - exact.md
  - multilevel.md
  - debias.md
  - problems.md
  - misspecification.md
  - markov.md
  - samplers.md
  - scaling.md
  - performance.md
  - method.md
  - density.md
  - architecture.md
  - reference.md
  - changelog.md
