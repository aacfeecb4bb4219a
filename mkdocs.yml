site_name: bayesmodels
site_description: From labelled measurements to a defensible decision, with PyMC and ArviZ.
exclude_docs: |
  /tools/
nav: # docs/tools/hooks.py adds the API pages, and makes the pages that are not in docs/
  - Home: index.md
  - Manual:
      - Explore: [start.md, input.md, real-tables.md, models.md]
      - Report: [report.md, studies.md, checking.md]
      - Decide: [decisions.md, stack.md, acting.md, evaluation.md, policies.md]
      - Extend: [pymc.md, contributing.md]
      - Methods:
          - methods/priors.md
          - methods/sampling.md
          - methods/studies.md
          - methods/reporting.md
          - methods/decisions.md
          - methods/stack.md
          - methods/evaluation.md
  - Course:
      - course.md
      - Core lessons:
          - examples/01_four_decision_rules.md
          - examples/02_losses_and_rejection.md
          - examples/03_why_gaussians.md
          - examples/04_maximum_likelihood_and_bias.md
          - examples/05_prior_posterior_predictive.md
          - examples/06_mle_against_posterior.md
          - examples/07_epistemic_and_aleatoric.md
          - examples/08_the_pymc_workflow.md
          - examples/09_hierarchies_covariates_and_subjects.md
      - Further lessons:
          - examples/10_other_densities.md
          - examples/11_mixtures_and_em.md
          - examples/12_fisher_pca_and_roc.md
  - Examples:
      - examples/compare_decisions.md
      - examples/a_papers_analysis.md
      - examples/triage_from_a_real_table.md
      - examples/credit_with_a_review_budget.md
      - examples/whom_to_test.md
      - examples/pymc_logistic_regression.md
      - examples/custom_prior.md
      - examples/unlabelled_rows.md
      - examples/larger_than_memory.md
  - Gallery: [gallery.md, examples/gallery.md]
  - Reference:
      - glossary.md
      - performance.md
      - saved-models.md
      - changelog.md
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
hooks: [docs/tools/hooks.py]
markdown_extensions:
  - attr_list
  - md_in_html
  - toc: {permalink: true, toc_depth: 2}
  - pymdownx.arithmatex: {generic: true, tex_inline_wrap: ["", ""], tex_block_wrap: ["", ""]}
  - pymdownx.highlight
  - pymdownx.superfences
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          paths: [.]
          options:
            docstring_style: numpy
            docstring_section_style: list # a table is too wide for a phone
            filters: ["!^_"]
            inherited_members: true
            heading_level: 1
            separate_signature: true
            show_bases: false
            show_root_heading: true
            show_source: false
