# The hooks use the project's own environment, so they run the same versions as CI.
repos:
  - repo: local
    hooks:
      - id: ruff-check
        name: ruff check
        entry: scripts/run ruff check --fix
        language: system
        types: [python]
      - id: ruff-format
        name: ruff format
        entry: scripts/run ruff format
        language: system
        types: [python]
      - id: mypy
        name: mypy
        entry: scripts/run mypy
        language: system
        types: [python]
        pass_filenames: false
