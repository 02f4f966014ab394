"""`python -m host_trainer` is edge-train, in the form that torchrun starts."""

from host_trainer.cli import main

main()
