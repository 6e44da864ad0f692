"""`python -m queuety_async`, which is the `queuety` command."""

from queuety_async.cli.main import main

if __name__ == "__main__":
    main()
