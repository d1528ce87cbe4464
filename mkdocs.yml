# bin/manual builds the site with Zensical.
site_name: agentstate
exclude_docs: tools/
use_directory_urls: false  # So that the site also opens from a folder.
theme:
  font: false
  features: [content.code.copy, navigation.footer, search.highlight]
  palette:
    - media: "(prefers-color-scheme: light)"
      scheme: default
      toggle: { icon: lucide/sun, name: Switch to dark }
    - media: "(prefers-color-scheme: dark)"
      scheme: slate
      toggle: { icon: lucide/moon, name: Switch to light }
nav:
  - Contents: README.md
  - tutorial.md
  - promises.md
  - Guides:
      - guides/approvals.md
      - guides/crashes.md
      - guides/undo.md
      - guides/secrets.md
      - guides/models.md
      - guides/composing.md
      - guides/long-runs.md
      - guides/memory.md
      - guides/documents.md
      - guides/mcp-servers.md
      - guides/triggers.md
      - guides/made-agents.md
      - guides/testing.md
      - guides/rehearsal.md
      - guides/langgraph.md
      - guides/programs.md
      - guides/gateway.md
      - guides/front-ends.md
      - guides/customers.md
      - guides/production.md
      - guides/members.md
      - guides/notifications.md
      - guides/retention.md
  - For people:
      - people/chatting.md
      - people/reviewing.md
      - people/auditing.md
  - Reference:
      - reference/python.md
      - reference/commands.md
      - reference/settings.md
      - reference/rest-api.md
      - reference/protocols.md
      - reference/ledger-protocol.md
      - reference/details.md
      - reference/limits.md
      - reference/formats.md
      - reference/sql.md
  - compatibility.md
  - changelog.md
  - performance.md
  - architecture.md
