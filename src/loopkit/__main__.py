"""`python -m loopkit` is the `loopkit` command."""

from loopkit._cli.main import main

if __name__ == "__main__":
    main()
