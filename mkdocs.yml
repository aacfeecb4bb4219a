site_name: bayesmodels
site_description: From labelled measurements to a defensible decision, with PyMC and ArviZ.
exclude_docs: |
  /*.py
  figures/
  __pycache__/
nav:
  - Home: index.md
  - Manual:
      - A first decision: start.md
      - Decisions and uncertainty: decisions.md
      - The stack: stack.md
      - Models: models.md
      - Real tables: real-tables.md
      - Covariates, subjects and limits: studies.md
      - How the classes differ: report.md
      - Decisions to act on: acting.md
      - Handing over a rule: policies.md
      - Judging a rule: evaluation.md
      - PyMC and ArviZ: pymc.md
      - Input and errors: input.md
      - Saved models: saved-models.md
  - Course:
      - Teaching with it: course.md
      - examples/01_four_decision_rules.py
      - examples/02_losses_and_rejection.py
      - examples/03_why_gaussians.py
      - examples/04_maximum_likelihood_and_bias.py
      - examples/05_prior_posterior_predictive.py
      - examples/06_mle_against_posterior.py
      - examples/07_epistemic_and_aleatoric.py
      - examples/08_other_densities.py
      - examples/09_mixtures_and_em.py
      - examples/10_fisher_pca_and_roc.py
  - Worked examples:
      - examples/compare_decisions.py
      - examples/a_papers_analysis.py
      - examples/triage_from_a_real_table.py
      - examples/credit_with_a_review_budget.py
      - examples/whom_to_test.py
      - examples/pymc_logistic_regression.py
      - examples/custom_prior.py
      - examples/unlabelled_rows.py
      - examples/larger_than_memory.py
  - Gallery: examples/gallery.py
  - Reference:
      - Glossary: glossary.md
      - API reference: api.md
      - Performance: performance.md
      - Architecture: architecture.md
validation:
  omitted_files: warn
  anchors: warn
  unrecognized_links: warn
theme:
  name: material
  font: false
  palette:
    primary: blue grey
  features: [navigation.tabs, navigation.footer, toc.integrate, content.code.copy]
extra_css: [site.css]
hooks: [docs/hooks.py]
markdown_extensions:
  - toc: {permalink: true, toc_depth: 3}
  - pymdownx.arithmatex: {generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""]}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocs-jupyter:
      notebook_dirs: {examples: examples}
      include: ["examples/*.py"]
      execute: true
      allow_errors: false
      cache: !ENV [KEEP_OUTPUT, false] # the cache would not notice a change to the package
      include_source: true
      markdown_cell_processor: mkdocs
      no_prompt: true
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            filters: ["!^_"]
            inherited_members: true
            heading_level: 3
            show_bases: false
            show_root_heading: true
            show_source: false
