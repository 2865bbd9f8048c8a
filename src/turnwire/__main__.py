"""`python -m turnwire` is the `turnwire` command."""

from turnwire._cli import main

if __name__ == "__main__":
    main()
