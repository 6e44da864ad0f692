"""`python -m queuety_async.worker module:app`."""

from queuety_async.cli.worker import main

if __name__ == "__main__":
    main()
