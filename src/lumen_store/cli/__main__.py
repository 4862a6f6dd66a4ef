"""`python -m lumen_store.cli`."""

from lumen_store.cli import main

if __name__ == "__main__":
    main()
