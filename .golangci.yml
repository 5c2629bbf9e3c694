version: "2"

run:
  tests: true

linters:
  default: standard
  enable:
    - errorlint
    - misspell # no locale: British and American spellings both pass
    - nolintlint
    - unconvert
  settings:
    nolintlint:
      require-explanation: true
      require-specific: true
  exclusions:
    presets:
      - std-error-handling

issues:
  max-issues-per-linter: 0
  max-same-issues: 0
