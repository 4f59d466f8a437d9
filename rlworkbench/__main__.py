from rlworkbench.cli import main

main()
