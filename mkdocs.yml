# The manual's site, which Zensical builds. Run `make docs`.
site_name: Preference Studio
docs_dir: documentation
site_dir: build/site
theme:
  font: false
  features: [content.code.copy, navigation.sections]
markdown_extensions: [pymdownx.highlight, pymdownx.superfences, { toc: { permalink: true } }]
nav:
  - Home: index.md
  - Tutorial: tutorial.md
  - How-to:
      - how-to/pairs-to-adapter.md
      - how-to/style-guide-to-ollama.md
      - how-to/recipe.md
      - how-to/cluster.md
      - how-to/second-week.md
      - how-to/search.md
  - Data: [data.md, growing.md, pairs.md]
  - Training: [objectives.md, recipes.md, reward-models.md, search.md, settings.md]
  - Evaluation: [results.md, evaluating.md, rules.md, endpoints.md]
  - Shipping: [exporting.md, serving.md, aliases.md]
  - Operations: [deployment.md, team.md, queue.md, gpu.md, clusters.md, performance.md]
  - Programming: [api.md, architecture.md]
