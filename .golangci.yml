version: "2"
run:
  allow-parallel-runners: true
linters:
  default: standard
  disable:
    - govet # `make lint` runs `go vet` itself
  enable:
    - depguard
    - errorlint
    - exhaustive
    - misspell
    - rowserrcheck
    - sqlclosecheck
    - unconvert
  settings:
    exhaustive:
      default-signifies-exhaustive: true
    depguard:
      rules:
        hostabi:
          files: ["**/hostabi/*.go", "!$test"]
          list-mode: strict
          allow: [$gostd]
        public:
          files: ["**/sdk/**", "**/plugins-src/**"]
          deny:
            - pkg: github.com/millrace-sync/millrace/engine
              desc: what plugin authors use must not depend on the engine
  exclusions:
    presets: [std-error-handling]
formatters:
  enable: [gofmt, goimports]
