site_name: ark_tasks
site_description: Ark background tasks and session events, for Python
theme:
  name: material
  font: false
  features: [content.code.copy, navigation.footer, navigation.sections]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      primary: teal
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      primary: teal
nav:
  - Start:
      - Quick start: index.md
      - 快速开始: quickstart-zh.md
  - Guide:
      - Turns: turns.md
      - Tools and approvals: tools.md
      - Sessions and files: sessions.md
      - Tasks: tasks.md
      - Events: events.md
      - Errors and retries: errors.md
      - Logging and tracing: observing.md
      - Configuration: configuration.md
      - Testing: testing.md
      - Command line: cli.md
      - Background jobs: background.md
      - Many workers: workers.md
  - Reference:
      - API reference: reference.md
      - When a turn ends: turn-rule.md
      - Performance: performance.md
      - Architecture: architecture.md
markdown_extensions:
  - tables
  - pymdownx.superfences
  - pymdownx.highlight
  - toc:
      permalink: true
      toc_depth: 3
validation:
  anchors: warn
plugins:
  - search
  - mkdocstrings:
      handlers:
        python:
          options:
            show_source: false
            show_root_toc_entry: false
            heading_level: 3
            separate_signature: true
            show_signature_annotations: true
            merge_init_into_class: true
            show_if_no_docstring: true
            members_order: source
            filters: ["!^_", "!^model_config$", "!^processed_at_text$"]
