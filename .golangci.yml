version: "2"
run:
  tests: true
linters:
  default: standard
  enable:
    - copyloopvar
    - durationcheck
    - intrange
    - misspell
    - nolintlint
    - revive
    - unconvert
    - usestdlibvars
    - wastedassign
  exclusions:
    presets:
      - std-error-handling
    rules:
      # The README's snippet, which is written as users write it.
      - path: ^example_test\.go$
        linters: [errcheck]
        source: nc\.Drain\(\) //|m\.Respond\(\[\]byte\("hello
formatters:
  enable:
    - gofmt
issues:
  max-issues-per-linter: 0
  max-same-issues: 0
